"""The C that is written for each build of the guest."""

from __future__ import annotations

from collections.abc import Mapping

from .abi import GUEST_HEADER, SINGLES_HEADER, guest_headers
from .declarations import Function
from .manifest import read_argument_structs
from .toolchain import Sources


def function_table(sources: Sources) -> str:
    """Lets the guest call any function of the API by name, and copy any kernel's arguments."""
    functions = {
        name: function
        for name, function in guest_headers(sources).functions.items()
        if sources.singles or function.header != SINGLES_HEADER
    }
    roles = "".join(
        f'{{QK_{role.upper()}, "{role}", sizeof(struct {name})}}, '
        for role, name in read_argument_structs(sources.generated).items()
    )
    return (
        f'#include "roles.h"\n{_named_functions(sources, functions)}'
        f"const qk_role_info qk_roles[] = {{{roles}{{.name = NULL}}}};\n"
    )


def board_function_table(sources: Sources) -> str:
    """The same for qkern_check. Kernels of the user's own can come and go without changing it."""
    functions = guest_headers(sources).functions
    absent = GUEST_HEADER, sources.src / "graph/survey.h"  # the second is built only for Python
    wanted = {name: item for name, item in functions.items() if item.header not in absent}
    return _named_functions(sources, wanted, '__has_include("singles.inc")')


def _named_functions(sources: Sources, functions: Mapping[str, Function], singles: str = "1") -> str:
    """`singles` is the condition under which those of singles.h exist."""
    headers = [
        file.relative_to(sources.include if file.parent == sources.include else sources.src).as_posix()
        for file in sources.interface_headers()
    ]
    lines = [f'#include "{header}"' for header in (*headers, "functions.h", "singles.h")]
    rows = ["const qk_named_function qk_named_functions[] = {"]
    for name, function in functions.items():
        arguments = [f"({ctype})a[{i}]" for i, ctype in enumerate(function.parameters)]
        call = f"{name}({', '.join(arguments)})"
        body = f"return (intptr_t){call};" if function.returns else f"{call}; return 0;"
        form = f"#if {singles}\n%s\n#endif" if function.header == SINGLES_HEADER else "%s"
        lines.append(form % f"static intptr_t call_{name}(const uintptr_t *a) {{ (void)a; {body} }}")
        rows.append(form % f'  {{"{name}", call_{name}}},')
    return "\n".join([*lines, *rows, "  {NULL, NULL}};\n"])


def stand_in(symbol: str, problem: str) -> str:
    """For a kernel that cannot be built: it fails when called, and the others still run."""
    text = "".join(f"\\{byte:03o}" for byte in problem.encode("ascii", "replace")[:480])
    return (
        '#include "guest.h"\n'
        f'void {symbol}(const void *args) {{ (void)args; qk_breach("%s", "{text}"); }}\n'
    )
