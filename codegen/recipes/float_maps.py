"""The elementwise kernels from floats to floats."""

from __future__ import annotations

from collections.abc import Callable

from ..builder import Builder
from ..engines.floats import FLOAT, FloatEngine
from ..engines.vector import Op
from ..ir import Mem
from ..spec import Field
from .elementwise import each_block, map_args
from .formulas import NAN, POWERS, Floats

_TAIL = Field("float", "tail", "a polynomial for log2 of the normal tail, highest power first", 7)

ARITHMETIC_ARGS = map_args(
    "qk_arithmetic_args", "y = a and b, combined.", "float", {"a": "float", "b": "float"}, NAN
)
GELU_ARGS = map_args(
    "qk_gelu_args",
    "y = max(x, 0) - a * (2^tail(a) - last), where a = min(|x|, reach).",
    "float",
    {"x": "float"},
    NAN,
    *POWERS,
    _TAIL,
    Field("uint32_t", "magnitude", "every bit but the sign"),
    Field("float", "reach", "where the tail has become too small to matter"),
    Field("float", "last", "2^tail(reach), so that beyond it y is max(x, 0)"),
)
SIGMOID_ARGS = map_args(
    "qk_sigmoid_args",
    "y = 1 / (1 + 2^t), where t = (x * cubic * x + linear) * x, kept from lowest to highest.",
    "float",
    {"x": "float"},
    NAN,
    *POWERS,
    *(Field("float", name, "see above") for name in ("cubic", "linear", "lowest", "highest")),
    Field("float", "one", "1"),
)


def _larger(a: Floats, b: Floats) -> Floats:
    """Comparisons choose, since the CPUs' own maxima differ over NaN and over -0."""
    return a.pick("==", a, a.pick(">", b, a, b), a)


def _smaller(a: Floats, b: Floats) -> Floats:
    return a.pick("==", a, b.pick(">", a, a, b), a)


ARITHMETIC: dict[str, Callable[[Floats, Floats], Floats]] = {
    "add": Floats.__add__,
    "subtract": Floats.__sub__,
    "multiply": Floats.__mul__,
    "divide": Floats.__truediv__,
    "minimum": _smaller,
    "maximum": _larger,
}


def arithmetic(k: Builder, engine: FloatEngine, block: int, function: str) -> None:
    args, floats, lanes = k.args(ARITHMETIC_ARGS), Floats(k, engine), engine.vectors.lanes
    nan = floats.splat(args.nan)
    with each_block(k, args, block, a=FLOAT, b=FLOAT, y=FLOAT) as (a, b, y):
        for at in range(0, FLOAT * block, engine.vectors.width):
            operands = floats.load("a", a + at, lanes), floats.load("b", b + at, lanes)
            ARITHMETIC[function](*operands).settled(nan).store(y + at)


def gelu(k: Builder, engine: FloatEngine, block: int) -> None:
    """It reads x twice, which leaves the registers to the power."""
    args, floats = k.args(GELU_ARGS), Floats(k, engine)

    def distance(x: Mem) -> Floats:
        return (floats.load("x", x, block) & args.magnitude).at_most(args.reach)

    with each_block(k, args, block, x=FLOAT, y=FLOAT) as (x, y):
        tail = distance(x).polynomial(args.tail, _TAIL.count).power_of_two(args) - args.last
        shortfall = tail * distance(x)
        positive = floats.load("x", x, block).apply(Op.MAX_F32, floats.zeros("zero"))
        (positive - shortfall).settled(args.nan).store(y)


def sigmoid(k: Builder, engine: FloatEngine, block: int) -> None:
    args, floats = k.args(SIGMOID_ARGS), Floats(k, engine)
    with each_block(k, args, block, x=FLOAT, y=FLOAT) as (source, y):
        k.comment("x is limited first too, since 0 times infinity would be NaN.")
        x = floats.load("x", source, block).at_least(args.lowest).at_most(args.highest)
        t = ((x * args.cubic * x + args.linear) * x).at_least(args.lowest).at_most(args.highest)
        (args.one / (t.power_of_two(args) + args.one)).settled(args.nan).store(y)
