"""Latencies for the scheduler, from Arm's optimization guides for Cortex-A55 and Cortex-A72.

Both issue two instructions in a cycle, and have one pipe that multiplies vectors. On Cortex-A72
and Neoverse N1 only the other pipe shifts and narrows.
"""

from __future__ import annotations

from ...isa.timing import MEMORY, MULTIPLIER, Cost, Timing

_SPECIAL = {
    Cost(MULTIPLIER, 5): "smull smull2 umull umull2 smlal smlal2 umlal umlal2 vmull vmlal",
    Cost(MULTIPLIER, 3, 0): "sdot smmla",  # any core that has these can start two at once
    Cost(MULTIPLIER, 6, 2): "mul mla sqrdmulh scvtf fcvtns vmul vmla vqrdmulh vcvt",
    Cost("shifter", 4): """sadalp uadalp sshr ssra srshl shl sqxtn sqxtn2 sqxtun sqxtun2
        vpadal vshr vsra vrshl vshl vqmovn vqmovun""",
    Cost("either", 4, 0): "fadd fmul",
}

TIMING = Timing(
    issue_width=2,
    memory=Cost(MEMORY, 5),
    scalar=Cost("scalar", 1, 0),
    vector=Cost("either", 3, 0),
    special={name: cost for cost, names in _SPECIAL.items() for name in names.split()},
    set_flags=frozenset("cmp tst subs".split()),
    read_flags=frozenset("csel moveq movne movlt movge movgt movle".split()),
)
