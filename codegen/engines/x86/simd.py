"""One way to write an instruction for both SSE2 and AVX."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...errors import GeneratorError
from ...ir import Instruction, Mem, Operand, Reg
from ...isa.base import Emitter


class Simd:
    """Writes an instruction in the kernel's encoding: `Simd(k).paddd(sum, a, b)`.

    With AVX that is `vpaddd sum, a, b`. SSE2 destroys its first source and faults on unaligned
    memory, so it gets a copy and a load where it needs them.
    """

    def __init__(self, k: Emitter) -> None:
        self._k = k

    def __getattr__(self, mnemonic: str) -> Callable[..., Instruction]:
        if "avx2" in self._k.features:
            return partial(self._k.emit, "v" + mnemonic)
        return partial(self._legacy, mnemonic)

    def _legacy(self, mnemonic: str, result: Operand, *sources: Operand) -> Instruction:
        k = self._k
        if not mnemonic.startswith(("mov", "pinsr")):
            sources = tuple(self._aligned(source) for source in sources)
        opcode = k.isa.opcode(mnemonic, len(sources))
        if opcode is None or opcode.roles[0] != "x":
            return k.emit(mnemonic, result, *sources)
        first, *rest = sources
        assert isinstance(result, Reg)
        if not result.same(first):
            if any(result.same(source) for source in rest):
                raise GeneratorError(f"{mnemonic} would overwrite its second source")
            k.movdqa(result, first).is_copy = isinstance(first, Reg)
        return k.emit(mnemonic, result, *rest)

    def _aligned(self, operand: Operand) -> Operand:
        if not isinstance(operand, Mem) or operand.aligned:
            return operand
        loaded = self._k.vector(operand.note or "loaded")
        self._k.movdqu(loaded, operand)
        return loaded
