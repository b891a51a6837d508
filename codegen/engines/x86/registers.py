"""The names of x86-64's general registers."""

_NAMES = "rax rcx rdx rbx rsp rbp rsi rdi".split() + [f"r{n}" for n in range(8, 16)]


def general_name(number: int, form: str = "q") -> str:
    name = _NAMES[number]
    if form == "q":
        return name
    if number >= 8:
        return name + form
    return {"d": "e" + name[1:], "w": name[1:], "b": name[1:].rstrip("x") + "l"}[form]
