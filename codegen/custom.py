"""All that a file for `--with` needs, to describe kernels of your own. See docs/own-kernels.md.

The file lists them in KERNELS. They get the frame, the rules and the checks that qkern's have.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from .catalog.targets import TARGETS, find_target
from .engines.vector import Op
from .errors import GeneratorError
from .ir import Mem
from .own_kernels import OwnGemm, OwnKernel, Step
from .recipes.elementwise import each_block
from .spec import Field

__all__ = ["Field", "Mem", "Op", "define", "each_block", "gemm", "kernel"]


def kernel(
    name: str,
    summary: str,
    *,
    fields: Sequence[Field],
    recipe: Step,
    cases: Step,
    reference: Step,
    targets: Sequence[str] = ("*",),
) -> OwnKernel:
    """A kernel whose argument struct has these fields, for the targets that match a pattern.

    `recipe(k, vectors, args)` writes its instructions.
    `cases(rng, width)` yields a dict of the fields for each call; `width` is a vector's bytes.
    `reference(**case)` returns a dict of the arrays that the call must write.
    """
    return OwnKernel.checked(name, summary, fields, recipe, cases, reference, targets)


def gemm(
    name: str,
    summary: str,
    *,
    epilogue: Step,
    reference: Step,
    result: str = "codes",
    fields: Sequence[Field] = (),
    cases: Step = lambda rng, width: [{}],
    targets: Sequence[str] = ("*",),
) -> OwnKernel:
    """qkern's GEMM with your epilogue. Its struct has `qk_gemm_args`'s fields, and then these.

    `epilogue(k, vectors, args, sums, channel)` turns rows of int32 sums into results, in place.
    `channel("scale", column)` loads the scales for a column of vectors; "offset" is the other.
    `result` is "int32", "float32", or "codes" for floats that are then rounded and clamped.
    `cases(rng, width)` yields dicts of your fields, and each meets every shape.
    `reference(sums, scale, offset, **case)` returns what the epilogue must leave.
    """
    made = OwnGemm.checked(name, summary, fields, epilogue, cases, reference, targets)
    return made.giving(result)


def define(target: str, roles: str, mnemonics: str) -> None:
    """Lets recipes use these instructions on the target, and on those that build on it.

    `roles` has a letter for each operand: r is read, w written, and x both. e is read by lane.
    """
    machine = find_target(target).machine
    if machine is None:
        raise GeneratorError(f"{target} is written in C, and has no instructions")
    if not re.fullmatch("[rwxe]*", roles):
        raise GeneratorError(f"the roles {roles!r} must be among r, w, x and e")
    rivals = [t.machine.features for t in TARGETS.values() if t.machine]
    (feature,) = machine.features.difference(*(f for f in rivals if f < machine.features))
    for mnemonic in mnemonics.split():
        known = machine.isa.opcode(mnemonic, len(roles))
        if known is None:
            machine.isa.define(feature, roles, mnemonic.partition(".")[0])
        elif known.roles != roles:
            raise GeneratorError(f"{mnemonic} is known already, with the roles {known.roles!r}")
