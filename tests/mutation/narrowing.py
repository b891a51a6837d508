"""Damage that makes one instruction read only the low bits of a size, a stride or an offset."""

import re
from fnmatch import fnmatchcase
from functools import cache

from qkern._build.toolchain import Sources

from .assembly import instructions

WIDTHS = (16, 10)

# Fields that the runtime keeps small, with the bits that it can fill. To narrow them no further
# than that would be no damage. Any other field can be large.
_BOUNDED = {
    "add_*": {"quick": 0},
    "[am]??_tflite_*": {"careful": 0, "negatives": 0, "swap": 0},  # flags
    "*gemm_*": {"m": 0},
    "*gemm_*1x*": {"c_stride": 0},  # there is no second row
    "row_sums_*": {"m": 0, "last": 0},
    "dwconv_[!sg]*": {"rows": 0, "columns": 0},
    "dwconv_[35]x[35]_*": {"x_row": 15},
    "dwconv_3x3s?_*": {
        "x_offset": 13,
        "x_pixel": 13,
        "pad_left": 0,
        "pad_right": 0,
        "is_signed": 0,
    },
    "dwconv_3x3s2_*": {"y_pixel": 13},
    "dwconv_stage_*": {"lines": 0},
    "dwconv_gather_*": {"channels": 0, "y_pixel": 0},
    "panel_pack_*": {"taps": 12, "k": 16},
    "panel_gemm_*": {"n": 0, "lines": 0, "keep": 0, "ahead": 0, "repairs": 16},
    "panel_out_*": {"n": 0, "halves": 0},
    "winograd?_in_*": {"pixel_stride": 11, "channels": 11, "position_stride": 16},
    "winograd2_in_*": {"row_stride": 16},
    "winograd?_out_*": {"position_stride": 13},
    "copy_rows_*": {"size": 0},
    "pattern_*": {"rows": 0, "passes": 0, "y_stride": 12},
    "sumpool_*": {"pixels": 0, "channels": 0, "pixel_step": 0},
    "round_sums_*": {"channels": 0},
    "sum_entries_*": {"size": 13},
    "dot_lines_*": {"lines": 11, "last": 16, "a_step": 16, "b_step": 16},
    "weigh_lines_*": {"lines": 0, "size": 11},
    "transpose_*": {"columns": 0},
    "blend_*": {"is_signed": 0},
    "softmax_*": {"columns": 14},
    "arg_max_*": {"lines": 0, "columns": 14, "index_size": 0},
}
_ANY_SIZE = 64


@cache
def _fields(struct):
    """Whether each is signed."""
    header = (Sources.bundled().generated / "kernels.h").read_text()
    body = re.search(rf"^struct {struct} {{(.*?)^}}", header, re.M | re.S)[1]
    found = re.findall(r"^  (?:(size_t|ptrdiff_t) (\w+)|uint32_t (index\w*))", body, re.M)
    return {name or index: ctype == "ptrdiff_t" for ctype, name, index in found}


def _in_lanes(mnemonic, operands, bits):
    """For a 32-bit field that is repeated across a vector."""
    first, shift = operands.partition(",")[0].strip("{}"), 32 - bits
    if mnemonic == "vld1.32":
        first = f"q{int(first.strip('d[]')) // 2}"
    steps = {
        "movd": "pslld {0}, {1}; psrld {0}, {1}",
        "vpbroadcastd": "vpslld {0}, {0}, {1}; vpsrld {0}, {0}, {1}",
        "ld1r": "shl {0}, {0}, #{1}; ushr {0}, {0}, #{1}",
        "vld1.32": "vshl.i32 {0}, {0}, #{1}; vshr.u32 {0}, {0}, #{1}",
    }
    return f"{mnemonic} {operands}; {steps[mnemonic].format(first, shift)}"


def _narrowed(mnemonic, operands, bits, signed):
    if mnemonic == "ldr":
        loaded = operands.partition(",")[0]
        return f"ldr {operands}; {'sbfx' if signed else 'ubfx'} {loaded}, {loaded}, #0, #{bits}"
    if not (field := re.search(r"qword ptr \[.*\]", operands)):
        return _in_lanes(mnemonic, operands, bits)
    # x86 also adds and compares from memory. The flags are kept, as a plain load keeps them.
    spare = next(name for name in ("rax", "rcx", "rdx") if name not in operands)
    shifts = f"shl {spare}, {64 - bits}; {'sar' if signed else 'shr'} {spare}, {64 - bits}"
    use = f"{mnemonic} {operands.replace(field[0], spare)}"
    return f"push {spare}; mov {spare}, {field[0]}; pushfq; {shifts}; popfq; {use}; pop {spare}"


def _is_small_here(earlier_lines, name):
    is_first = not any(line.endswith(f"// {name}") for line in earlier_lines)
    if name == "unit" and "qk_pick_args" in earlier_lines[1]:  # only the largest piece loops
        return any(line.startswith("L(after_by") for line in earlier_lines)
    if name == "joined":  # its second read asks if there is padding, and 2^10 codes need none
        return sum(line.endswith("// joined") for line in earlier_lines) == 1
    if name == "channels" and "qk_pool_args" in earlier_lines[1]:
        # Its first read only chooses a size of piece, and only the largest is given many.
        return is_first or any(line.startswith("L(after_by") for line in earlier_lines)
    return name == "row_offsets" and is_first  # a block starts with its first row


def narrowed_loads(file, field="*"):
    """By line number, what may replace each read of a field. The first keeps the most bits."""
    text = file.read_text()
    lines, signs = text.splitlines(), _fields(re.search(r"const struct (\w+) \*", text)[1])
    bounds = {}
    for pattern, fields in _BOUNDED.items():
        bounds |= fields if fnmatchcase(file.stem, pattern) else {}
    found = {}
    for number, instruction in instructions(text).items():
        name = lines[number].partition("// ")[2]
        if name not in signs or not fnmatchcase(name, field):
            continue
        if _is_small_here(lines[:number], name):
            continue
        if widths := [bits for bits in WIDTHS if bits < bounds.get(name, _ANY_SIZE)]:
            found[number] = [_narrowed(*instruction, bits, signs[name]) for bits in widths]
    return found
