"""A user's kernels, as `custom.py` declares them, and the catalog rows that they become."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, ClassVar, TypeVar

from .builder import Builder
from .catalog.gemm import row_kernels, rows_for
from .catalog.kernel import Kernel
from .catalog.targets import TARGETS, Target
from .engines.mac import Sums, flat
from .engines.vector import Reorder, VectorEngine
from .errors import GeneratorError
from .ir import Reg
from .options import Options
from .recipes.epilogue import CODES, FLOATS, SUMS, Epilogue
from .recipes.gemm import GEMM_ARGS, direct_rows, gemm
from .recipes.parameters import Parameters
from .spec import Field, Struct

Step = Callable[..., Any]  # a function of the user's
_Own = TypeVar("_Own", bound="OwnKernel")

_NUMBERS = "uint8_t|int8_t|int16_t|int32_t|uint32_t|float"
_FIELD_TYPE = re.compile(rf"{_NUMBERS}|size_t|ptrdiff_t|(const )?({_NUMBERS}|uint16_t) \*")
_KEYWORDS = """asm auto bool break case char class const continue default delete do double else enum
    extern false float for goto if inline int linux long new register restrict return short signed
    sizeof static struct switch this true typedef union unix unsigned void volatile while""".split()
_LONGEST_NAME = 32
_MOST_BYTES = 768  # of a struct. One AArch32 load reaches a little further.
_RESULTS = {"codes": CODES, "int32": SUMS, "float32": FLOATS}


def _identifier(what: str, name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name in _KEYWORDS:
        raise GeneratorError(f"{what} {name!r} must be a C name in lower case")
    if len(name) > _LONGEST_NAME:
        raise GeneratorError(f"{what} {name!r} is over {_LONGEST_NAME} characters")
    return name


def _comment(text: object) -> str:
    """On one line, and with nothing that ends a comment or continues it."""
    line = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line.replace("\\", "/"))


def _checked_field(field: object) -> Field:
    if not isinstance(field, Field):
        raise GeneratorError(f"{field!r} is not a Field")
    ctype = " ".join(str(field.ctype).replace("*", " *").split())
    if not _FIELD_TYPE.fullmatch(ctype):
        raise GeneratorError(
            f"the field {field.name} cannot be a {field.ctype}; it may be size_t, ptrdiff_t, "
            f"{_NUMBERS.replace('|', ', ')}, or a pointer to one of the last six or to uint16_t"
        )
    if type(field.count) is not int or field.count < 1 or (field.count > 1 and "*" in ctype):
        raise GeneratorError(f"the field {field.name} cannot have a count of {field.count!r}")
    return Field(ctype, _identifier("the field", field.name), _comment(field.doc), field.count)


@dataclass(frozen=True)
class OwnKernel:
    """One role. It has a kernel for each of its targets."""

    role: str
    args: Struct
    recipe: Step
    cases: Step
    reference: Step
    patterns: tuple[str, ...]  # of its targets
    result: str = ""  # of a GEMM

    head: ClassVar[Struct] = Struct("", "", ())  # the fields before the user's

    @classmethod
    def checked(
        cls: type[_Own],
        name: str,
        summary: str,
        fields: Sequence[Field],
        recipe: Step,
        cases: Step,
        reference: Step,
        targets: Sequence[str],
    ) -> _Own:
        role, every_field = (
            _identifier("the name", name),
            (*cls.head.fields, *map(_checked_field, fields)),
        )
        names = [field.name for field in every_field]
        if twice := [n for n in dict.fromkeys(names) if names.count(n) > 1]:
            raise GeneratorError(f"{role} has two fields named {twice[0]}")
        args = Struct(f"qk_{role}_args", _comment(summary), every_field, result=cls.head.result)
        if not names or args.offsets(8)[names[-1]] + 8 * every_field[-1].count > _MOST_BYTES:
            raise GeneratorError(f"{role} needs a field, and at most {_MOST_BYTES} bytes of them")
        if not all(map(callable, (recipe, cases, reference))):
            raise GeneratorError(
                f"the recipe, the cases and the reference of {role} must be functions"
            )
        patterns = tuple(
            p.strip().lower() for p in ([targets] if isinstance(targets, str) else targets)
        )
        for pattern in patterns or [""]:
            if not any(t.machine and fnmatchcase(t.name, pattern) for t in TARGETS.values()):
                raise GeneratorError(f"{role}: no target with assembly matches {pattern!r}")
        return cls(role, args, recipe, cases, reference, patterns)

    def kernels(self, target: Target, options: Options) -> list[Kernel]:
        if not target.machine or not any(fnmatchcase(target.name, p) for p in self.patterns):
            return []
        return self._kernels(target, target.machine.vectors, options)

    def _kernels(self, target: Target, vectors: VectorEngine, options: Options) -> list[Kernel]:
        def recipe(k: Builder) -> None:
            self.recipe(k, vectors, k.args(self.args))

        about = partial(Kernel, role=self.role, args=self.args, summary=self.args.doc)
        return [about(target=target, recipe=recipe, block=vectors.width, is_own=True)]


class OwnGemm(OwnKernel):
    """Its `recipe` is only an epilogue."""

    head = GEMM_ARGS

    def giving(self, result: str) -> OwnGemm:
        if result not in _RESULTS:
            raise GeneratorError(f"the result {result!r} must be one of {', '.join(_RESULTS)}")
        if taken := {"sums", "scale", "offset"} & {field.name for field in self.args.fields}:
            raise GeneratorError(
                f"a field cannot be named {min(taken)}, which the reference is given"
            )
        return replace(self, result=result)

    def _kernels(self, target: Target, vectors: VectorEngine, options: Options) -> list[Kernel]:
        """For each tile that was chosen, or the target's first. If none of those takes any weights,
        the first that does is added."""
        rows = rows_for(target, *options.tiles, unroll=options.unroll)
        chosen = [row for row in rows if row is rows[0] or row.tile in options.tiles]
        if not any(row.always_exact for row in chosen):
            chosen.append(next(row for row in rows if row.always_exact))
        epilogue, found = _OwnEpilogue(_RESULTS[self.result], own=self), []
        for row in chosen:
            mac = row.engine(vectors)
            recipe = partial(
                gemm, mac=mac, rows=direct_rows, epilogue=epilogue, tile=row.tile, unroll=row.unroll
            )
            ours, summary = next(row_kernels(target, row)), f"{self.args.doc} {mac.summary}"
            changes: dict[str, Any] = {"role": self.role, "args": self.args, "summary": summary}
            found.append(replace(ours, recipe=recipe, is_own=True, **changes))
        return found


@dataclass(frozen=True, kw_only=True)
class _OwnEpilogue(Epilogue):
    own: OwnGemm

    def apply(
        self, k: Builder, sums: Sums, parameters: Parameters, reorder: Reorder | None = None
    ) -> list[Reg]:
        def channel(array: str, column: int) -> Reg:
            if array not in ("scale", "offset"):
                raise GeneratorError(f"a channel has a scale and an offset, and no {array!r}")
            return parameters.channel(k, array, column)

        k.comment(f"The epilogue of {self.own.role}.")
        self.own.recipe(k, parameters.vectors, k.args(self.own.args), sums, channel)
        if self.result is not CODES:
            return flat(sums)
        parameters = replace(parameters, held_output=parameters.output(k))
        parameters.vectors.limit_for_rounding(k, flat(sums), parameters.output(k))
        return self.to_codes(k, sums, parameters, reorder)
