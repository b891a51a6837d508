"""The C that is written for each build of the guest."""

from __future__ import annotations

import re
from functools import cache

from .abi import guest_headers
from .manifest import read_argument_structs
from .toolchain import Sources


def function_table(sources: Sources) -> str:
    """Lets the guest call any function of the API by name, and copy any kernel's arguments."""
    headers = [
        file.relative_to(sources.include if file.parent == sources.include else sources.src)
        for file in sources.interface_headers()
    ]
    lines = ['#include "roles.h"', *(f'#include "{header.as_posix()}"' for header in headers)]
    functions = guest_headers(sources).functions
    for name, function in functions.items():
        arguments = [f"({ctype})a[{i}]" for i, ctype in enumerate(function.parameters)]
        call = f"{name}({', '.join(arguments)})"
        body = f"return (intptr_t){call};" if function.returns else f"{call}; return 0;"
        lines.append(f"static intptr_t call_{name}(const uintptr_t *a) {{ (void)a; {body} }}")
    rows = "".join(f'{{"{name}", call_{name}}}, ' for name in functions)
    lines.append(f"const qk_guest_function qk_guest_functions[] = {{{rows}{{NULL, NULL}}}};")
    roles = "".join(
        f'{{QK_{role.upper()}, "{role}", sizeof(struct {name})}}, '
        for role, name in read_argument_structs(sources.generated).items()
    )
    lines.append(f"const qk_role_info qk_roles[] = {{{roles}{{.name = NULL}}}};\n")
    return "\n".join(lines)


def stand_in(symbol: str, problem: str) -> str:
    """For a kernel that cannot be built: it fails when called, and the others still run."""
    text = "".join(f"\\{byte:03o}" for byte in problem.encode("ascii", "replace")[:480])
    return (
        '#include "guest.h"\n'
        f'void {symbol}(const void *args) {{ (void)args; qk_breach("%s", "{text}"); }}\n'
    )
