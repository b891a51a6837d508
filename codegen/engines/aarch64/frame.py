"""The prologue and epilogue of an AArch64 kernel."""

from __future__ import annotations

from collections.abc import Iterator

from ...isa.frames import Frame, FrameNeeds, grow, line, seh


def _neighbours(numbers: list[int]) -> Iterator[list[int]]:
    """In twos where they are consecutive, since Windows' unwind codes know no other pair."""
    while numbers:
        count = 2 if numbers[1:2] == [numbers[0] + 1] else 1
        yield numbers[:count]
        numbers = numbers[count:]


def frame_for(needs: FrameNeeds) -> Frame:
    landing_pad = line("hint", "#34  // bti c")
    frame = Frame([landing_pad, seh("nop")], [seh("endepilogue"), "ret"])
    for prefix, kind, numbers in (("x", "reg", needs.general), ("d", "freg", needs.vector)):
        for group in _neighbours(numbers):
            names = [f"{prefix}{number}" for number in group]
            store, load, pair = ("stp", "ldp", "p") if len(names) == 2 else ("str", "ldr", "")
            saved = [f"CFI(.cfi_rel_offset {name}, {8 * i})" for i, name in enumerate(names)]
            restored = [f"CFI(.cfi_restore {name})" for name in names]
            code = seh(f"save_{kind}{pair}_x {names[0]}, 16")
            frame.wrap(
                [line(store, f"{', '.join(names)}, [sp, #-16]!"), grow(16), *saved, code],
                [line(load, f"{', '.join(names)}, [sp], #16"), grow(-16), *restored, code],
            )
    if size := needs.stack_bytes:
        frame.wrap(
            [line("sub", f"sp, sp, #{size}"), grow(size), seh(f"stackalloc {size}")],
            [line("add", f"sp, sp, #{size}"), grow(-size), seh(f"stackalloc {size}")],
        )
    frame.wrap([seh("endprologue")], [seh("startepilogue")])
    return frame
