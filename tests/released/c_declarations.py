"""From a released header, C that compiles only after a header that declares the same things."""

import re

_STRUCT = re.compile(r"typedef struct (\w+) \{(.*?)\} \1;", re.DOTALL)
_TYPEDEF = re.compile(r"^typedef [^{;]*?(?:\(\*(\w+)\)[^;]*|(\w+));", re.MULTILINE)
_ENUM = re.compile(r"^enum (?:qk_trait )?\{(.*?)\};", re.DOTALL | re.MULTILINE)
_FUNCTION = re.compile(r"^(?!typedef)\w[\w *]*\b(qk\w+)\([^;]*\);", re.MULTILINE)
_LAYOUT = re.compile(r"^static const qk_layout (\w+)", re.MULTILINE)


def _same_type(a, b):
    return f"__builtin_types_compatible_p(__typeof__({a}), __typeof__({b}))"


def _require(condition, name):
    return f'_Static_assert({condition}, "{name} has changed");'


def _struct_checks(name, body):
    old = f"struct released_{name}"
    yield f"{old} {{{body}}};"
    yield _require(f"sizeof({name}) == sizeof({old})", name)
    yield _require(_same_type(name, f"struct {name}"), name)
    for field in re.findall(r"(\w+)(?:\[\w+\])?[,;]", body):
        yield _require(f"offsetof({name}, {field}) == offsetof({old}, {field})", f"{name}.{field}")
        addresses = (f"&(({kind} *)0)->{field}" for kind in (name, old))  # these keep any const
        yield _require(_same_type(*addresses), f"{name}.{field}")


def _without_comments(header):
    return re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)


def functions(header):
    return _FUNCTION.findall(_without_comments(header))


def checks(header):
    """The kernels' arguments, which may change, are left out: the structs that have no typedef,
    and the order of a channel block."""
    text, lines = _without_comments(header), []
    for name, body in _STRUCT.findall(text):
        lines += _struct_checks(name, body)
    for body in _ENUM.findall(text):
        lines.append("enum {" + re.sub(r"\bQK", "RELEASED_QK", body) + "};")
        names = re.findall(r"\bQK\w+", body)
        lines += [_require(f"(int){name} == (int)RELEASED_{name}", name) for name in names]
    # Using a name shows that it is declared. C then refuses a second declaration that differs.
    for match in _TYPEDEF.finditer(text):
        name = match[1] or match[2]
        lines += [_require(f"sizeof({name} *)", name), match[0]]
    for match in _FUNCTION.finditer(text):
        lines += [_require(f"sizeof(&{match[1]})", match[1]), match[0]]
    lines += [_require(_same_type(name, "qk_layout"), name) for name in _LAYOUT.findall(text)]
    return "\n".join(lines) + "\n"
