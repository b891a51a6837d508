"""The prologue and epilogue of an x86-64 kernel."""

from __future__ import annotations

from ...isa.frames import Frame, FrameNeeds, grow, line, seh
from .registers import general_name


def frame_for(needs: FrameNeeds) -> Frame:
    """System V everywhere: on Windows, kernels.h declares the kernels `sysv_abi`."""
    frame = Frame(["CET(endbr64)"], ["ret"])
    for name in map(general_name, needs.general):
        saved = [grow(8), f"CFI(.cfi_rel_offset {name}, 0)", seh(f"pushreg {name}")]
        frame.wrap([line("push", name), *saved], [line("pop", name), grow(-8)])
    if needs.stack_bytes:
        size = needs.stack_bytes + (8 if len(needs.general) % 2 == 0 else 0)
        frame.wrap(
            [line("sub", f"rsp, {size}"), grow(size), seh(f"stackalloc {size}")],
            [line("add", f"rsp, {size}"), grow(-size)],
        )
    # Windows knows an epilogue by its exact shape, so vzeroupper comes before it.
    uses_avx = any(feature.startswith("avx") for feature in needs.features)
    frame.wrap([seh("endprologue")], ["vzeroupper"] if uses_avx else [])
    return frame
