"""The prologue and epilogue of an ARMv7 kernel."""

from __future__ import annotations

from ...isa.frames import Frame, FrameNeeds, line


def general_name(number: int) -> str:
    return "lr" if number == 14 else f"r{number}"


def frame_for(needs: FrameNeeds) -> Frame:
    frame = Frame(epilogue=[line("bx", "lr")])
    if needs.general:
        names = "{" + ", ".join(map(general_name, needs.general)) + "}"
        frame.wrap([f".save {names}", line("push", names)], [line("pop", names)])
    if needs.vector:
        names = "{" + ", ".join(f"d{n}" for n in range(8, max(needs.vector) + 1)) + "}"
        frame.wrap([f".vsave {names}", line("vpush", names)], [line("vpop", names)])
    if size := needs.stack_bytes + 4 * (len(needs.general) % 2):
        parts = [part for part in (size & ~0xFF, size & 0xFF) if part]  # each an immediate
        frame.wrap(
            [f".pad #{size}", *(line("sub", f"sp, sp, #{part}") for part in parts)],
            [line("add", f"sp, sp, #{part}") for part in parts],
        )
    return frame
