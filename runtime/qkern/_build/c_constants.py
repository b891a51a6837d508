"""Works out the constant expressions of enums and array lengths."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping

# C and Python give these the same precedence, so Python's parser will do.
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
# On negative numbers, C rounds these another way or leaves them to the compiler.
_OPERATORS_ON_NATURALS: dict[type, Callable[[int, int], int]] = {
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}


def evaluate(expression: str, constants: Mapping[str, int]) -> int:
    """Raises ValueError unless every step stays inside an int, where C and Python agree."""
    expression = expression.strip()
    if expression.isdecimal() and len(expression) < 10 and str(int(expression)) == expression:
        return int(expression)
    signed, unsigned_numbers = re.subn(r"\b(0[xX][0-9a-fA-F]+|\d+)[uU]\b", r"\1", expression)
    least = 0 if unsigned_numbers else -(2**31)

    def value(node: ast.expr) -> int:
        if not least <= (result := unchecked(node)) < 2**31:
            raise ValueError(f"`{expression}` overflows")
        return result

    def unchecked(node: ast.expr) -> int:
        match node:
            case ast.Constant(number) if type(number) is int:
                return number
            case ast.Name(name) if name in constants:
                return constants[name]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(operand))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS_ON_NATURALS:
                first, second = value(left), value(right)
                is_long_shift = isinstance(sign, ast.LShift | ast.RShift) and second > 31
                if min(first, second) >= 0 and not is_long_shift:
                    return _OPERATORS_ON_NATURALS[type(sign)](first, second)
        raise SyntaxError

    try:
        return value(ast.parse(signed, mode="eval").body)
    except (SyntaxError, ZeroDivisionError):
        raise ValueError(f"`{expression}` is not simple arithmetic on enum constants") from None
