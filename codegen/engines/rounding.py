"""The ways in which int32 sums are scaled and rounded to codes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from ..builder import Builder
from ..ir import Mem, Reg
from ..spec import CHANNEL_ARRAYS, FIXED_POINT_ARRAYS, StructView
from .mac import Sums, flat
from .vector import Op, VectorEngine


class Channels(ABC):
    """The entries of a channel block's arrays, for the lanes of each column of the sums.

    A register that it gives may be used again, so it must not be written.
    """

    same_in_every_lane = True

    @abstractmethod
    def channel(self, k: Builder, array: str, column: int) -> Reg: ...

    def operand(self, k: Builder, array: str, column: int) -> Reg | Mem:
        """The same, as the last source of an operation."""
        return self.channel(k, array, column)

    def even_and_odd(self, k: Builder, array: str, column: int) -> tuple[Reg | Mem, Reg | Mem]:
        """Two operands, whose even lanes have the entries of the even lanes and of the odd ones."""
        both = self.operand(k, array, column)
        return both, both


def by_column(
    k: Builder, vectors: VectorEngine, op: Op, sums: Sums, channels: Channels, array: str
) -> None:
    """Combine every sum with its channel's entry in one of the block's arrays."""
    for index, column in enumerate(zip(*sums, strict=True)):
        parameter = channels.channel(k, array, index)
        for value in column:
            vectors.update(k, op, value, parameter)


def _nothing() -> None:
    return


class Rounding(ABC):
    """Every kernel that requantizes is generated once for each of a target's `roundings`."""

    suffix: str  # of the roles of those kernels
    remark = ""  # for their summaries
    traits: tuple[str, ...] = ()  # what their packer must know
    arrays = tuple(CHANNEL_ARRAYS)  # of their channel blocks
    held: tuple[str, ...] = ()  # those that a loop over few channels should keep in registers
    # The commonest values of the flags that a loop over few sums should test before it starts.
    # The steps for the opposite values must be right for any layer.
    usual: tuple[tuple[str, bool], ...] = ()

    def __init__(self, vectors: VectorEngine, known: Mapping[str, bool]) -> None:
        """`known` has those of the output's flags that the kernel need not test."""
        self.vectors, self.known = vectors, known

    @abstractmethod
    def scale(self, k: Builder, sums: Sums, channels: Channels, output: StructView) -> None:
        """In place: all the steps that need the channels' parameters."""

    def to_codes(self, k: Builder, scaled: list[Reg], output: StructView) -> list[Reg]:
        """Four vectors become one of clamped codes, in the order that narrowing leaves."""
        return self.vectors.ints_to_codes(k, scaled, output)

    def choose(
        self,
        k: Builder,
        flag: Mem,
        if_set: Callable[[], None],
        if_clear: Callable[[], None] = _nothing,
    ) -> None:
        """Emits both steps with a test of the flag, or just one if the flag is known."""
        if flag.note in self.known:
            (if_set if self.known[flag.note] else if_clear)()
            return
        with k.when(flag.note, flag, "!=", 0) as otherwise:
            if_set()
            if if_clear is not _nothing:
                otherwise()
                if_clear()


class FloatRounding(Rounding):
    """round(float(sum) * scale), to the nearest even."""

    suffix, held = "", ("scale",)

    def scale(self, k: Builder, sums: Sums, channels: Channels, output: StructView) -> None:
        vectors = self.vectors

        def offset_and_limit() -> None:
            by_column(k, vectors, Op.ADD_F32, sums, channels, "offset")
            vectors.limit_for_rounding(k, flat(sums), output)

        for value in flat(sums):
            vectors.to_float(k, value)
        by_column(k, vectors, Op.MULTIPLY_F32, sums, channels, "scale")
        self.choose(k, output.careful, offset_and_limit)

    def to_codes(self, k: Builder, scaled: list[Reg], output: StructView) -> list[Reg]:
        return self.vectors.floats_to_codes(k, scaled, output)


class FixedPointRounding(Rounding):
    """TFLite's, which rounds twice. Each architecture has its own steps for it.

    high   = sum * factor * multiplier / 2^31, rounded half up
    result = high / 2^shift, rounded half away from zero

    Rounding away from zero is rounding up, after taking one from what is negative. That step is
    skipped where the clamp hides every negative result, as a ReLU does.
    """

    suffix, arrays = "_tflite", tuple(FIXED_POINT_ARRAYS)
    usual: tuple[tuple[str, bool], ...] = (("negatives", False),)
    remark = ", rounded as in TFLite"
    traits: tuple[str, ...] = ("fixed_point",)
