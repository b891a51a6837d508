"""Python sees the headers as the compiler does, or refuses them."""

import shutil

import pytest
from toolbox import ROOT, SOURCES, run

from qkern._build.abi import GUEST_HEADER, HEADERS, SINGLES_HEADER
from qkern._build.c_types import Scalar
from qkern._build.declarations import DeclarationError, Headers
from qkern._build.guest_glue import function_table
from qkern._build.records import DataModel, Record
from qkern._build.toolchain import GUEST_SOURCES, Sources

AWKWARD_FILE = ROOT / "tests/c/awkward.h"
AWKWARD = Headers([SOURCES.include / "qkern.h", AWKWARD_FILE])
MODELS = {
    "x86_64-linux-gnu": DataModel(8, 8),
    "aarch64-linux-gnu": DataModel(8, 8),
    "arm-linux-gnueabihf": DataModel(4, 8),
    "i686-linux-gnu": DataModel(4, 4),
}


def claims(headers, model):
    for name, value in headers.constants.items():
        yield f"{name} == {value}"
    for name, struct in headers.structs.items():
        record = Record(struct, model)
        yield f"sizeof({name}) == {record.layout.size}"
        for field, offset in record.offsets.items():
            yield f"offsetof({name}, {field}) == {offset}"
            if isinstance(struct.fields[field], Scalar):
                size = Record(struct._replace(fields={field: struct.fields[field]}), model).size
                yield f"sizeof((({name} *)0)->{field}) == {size}"


@pytest.mark.parametrize("triple", MODELS)
@pytest.mark.parametrize("which", ["real", "awkward"])
def test_the_compiler_agrees(which, triple):
    real = [*SOURCES.interface_headers(), SINGLES_HEADER, GUEST_HEADER]
    files = real if which == "real" else [SOURCES.include / "qkern.h", AWKWARD_FILE]
    compiler = [f"{triple}-gcc"]
    if triple == "i686-linux-gnu":  # only the platform tests have its gcc, and guest.h needs libc
        compiler = ["clang-19", "-target", triple, "-ffreestanding"]
        files = [file for file in files if file != GUEST_HEADER]
    lines = [f'#include "{file}"' for file in files]
    lines += [f'_Static_assert({c}, "{c}");' for c in claims(Headers(files), MODELS[triple])]
    assert len(lines) > 200
    flags = ["-fsyntax-only", "-w", *SOURCES.include_flags()]
    run(*compiler, *flags, "-xc", "-", input="\n".join(lines))


@pytest.mark.parametrize("name", HEADERS.structs)
def test_i686_and_arm_lay_the_real_structs_out_alike(name):
    """If not, put the 64-bit fields first, and pad the struct to a multiple of 8 bytes."""
    i686, arm = (Record(HEADERS.structs[name], DataModel(4, alignment)) for alignment in (4, 8))
    assert (i686.offsets, i686.size) == (arm.offsets, arm.size)


VALUES = {
    "name": "four",
    "names": ["a", b"bc"],
    "value": 1.5,
    "one": {"flag": True, "count": 65535, "last": -3},
    "several": [{}, {"count": 7}],
    "inner": {"real": 0.1, "whole": -(2**40), "natural": [2**63]},
    "grid": [[1], [], [2, 3, 4, 5, 6]],
    "offset": -9,
    "tensors": [[], [{}, {"zero_point": -5}]],
    "flags": (False, True),
}
INITIALIZER = """{
    .name = "four", .names = {"a", "bc"}, .value = 1.5, .one = {true, 65535, -3},
    .several[1].count = 7, .inner = {.real = 0.1, .whole = -(1ll << 40), .natural = {1ull << 63}},
    .grid = {{1}, {0}, {2, 3, 4, 5, 6}}, .offset = -9, .tensors[1][1].zero_point = -5, .flags[1] = 1
}"""


def awkward(name="awkward", word=8):
    return Record(AWKWARD.structs[name], DataModel(word, 8))


@pytest.mark.parametrize("triple", ["x86_64-linux-gnu", "arm-linux-gnueabihf"])
def test_packing_gives_the_compilers_bytes(triple, tmp_path):
    source = f'#include "{AWKWARD_FILE}"\nawkward sample = {INITIALIZER};'
    run(f"{triple}-gcc", f"-I{SOURCES.include}", "-xc", "-c", "-", input=source, cwd=tmp_path)
    run(f"{triple}-objcopy", "-O", "binary", "-j", ".data", "./-.o", "data", cwd=tmp_path)
    assert awkward(word=MODELS[triple].word).pack(**VALUES) == (tmp_path / "data").read_bytes()


def test_unpacking_undoes_packing():
    data = awkward().pack(**VALUES)
    values = awkward().unpack(data)
    assert values["names"] == ["a", "bc"] and values["grid"][0] == [1, 0, 0, 0, 0]
    assert values["one"] == VALUES["one"] and values["offset"] == -9
    assert awkward().pack(**values) == data
    assert awkward().pack(**VALUES | {"one": awkward("small").pack(**VALUES["one"])}) == data


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"valu": 1}, TypeError, "awkward has no field valu"),
        ({"one": {"flags": 1}}, TypeError, "small has no field flags"),
        ({"offset": 1.5}, TypeError, "offset cannot be 1.5"),
        ({"byte": 256, "offset": 1000}, ValueError, "byte is 256, too large"),
        ({"value": 1e39}, ValueError, "value is 1e.39, too large"),
        ({"grid": [[], [0, 65536]]}, ValueError, r"grid\[1\]\[1\] is 65536"),
        ({"grid": [[0] * 6]}, ValueError, r"grid\[0\] has 6 items, and there is room for 5"),
        ({"several": [{}] * 4}, ValueError, "several has 4 items"),
        ({"name": "fives"}, ValueError, "name has 5 bytes, and there is room for 4"),
        ({"one": b"12345"}, ValueError, "one has 5 bytes, and a small has 6"),
    ],
)
def test_values_that_do_not_fit_are_refused(values, error, message):
    with pytest.raises(error, match=message):
        awkward().pack(**values)


REFUSED = """
    typedef struct s { int x; } s;
    typedef struct s { unsigned long x; } s;
    typedef struct s { char x; } s;
    typedef struct s { uint32_t x : 3; } s;
    typedef struct s { size_t n; float x[]; } s;
    typedef struct s { float x[0]; } s;
    typedef struct s { float x[UNKNOWN]; } s;
    typedef struct s { float (*x)[2]; } s;
    typedef struct s { _Alignas(16) float x; } s;
    typedef struct s { float x __attribute__((aligned(16))); } s;
    typedef struct s { float x; } __attribute__((packed)) s;
    typedef struct __attribute__((packed)) s { float x; } s;
    typedef struct s { struct { float x; } inner; } s;
    typedef struct s { union { float x; int32_t y; }; } s;
    typedef struct s { qkern_conv by_value; } s;
    typedef struct s { } s;
    typedef union u { float x; } u;
    typedef enum { A } e;
    typedef long number;
    enum { A = 010 };
    enum { A = 1 << 31 };
    enum { A = 2147483647, B };
    enum { A = -7 / 2 };
    enum { A = 1 / 0 };
    enum { A = ~0u };
    enum { A = sizeof(float) };
    enum { A = 'a' };
    enum { A = 1 < 2 };
    QKERN_API void f(float x);
    QKERN_API void f(int64_t x);
    QKERN_API void f(qkern_tensor x);
    QKERN_API void f(size_t);
    QKERN_API void f();
    QKERN_API void f(size_t n, ...);
    QKERN_API void f(void (*g)(void));
    QKERN_API double f(void);
    void QKERN_API f(void);
    DECLARE(s);
    typedef struct s { float x;
    #pragma pack(1)
""".strip().splitlines()


@pytest.mark.parametrize("line", [line.strip() for line in REFUSED])
def test_what_is_not_understood_is_refused(line, tmp_path):
    (header := tmp_path / "bad.h").write_text(line)
    with pytest.raises(DeclarationError) as refusal:
        Headers([SOURCES.include / "qkern.h", header])
    assert str(refusal.value).startswith(f"{header}: cannot read `{line.rstrip(';')}")


def test_a_declaration_under_a_condition_is_refused(tmp_path):
    (header := tmp_path / "bad.h").write_text("struct s {\n#ifdef X\nfloat x;\n#endif\nfloat y; };")
    with pytest.raises(DeclarationError, match=r"`float x;`: it depends on `#ifdef X`"):
        Headers([header])


def test_the_guest_offers_the_private_functions(tmp_path):
    shutil.copytree(SOURCES.src, tmp_path / "src")
    (tmp_path / "src/graph").mkdir(exist_ok=True)
    shutil.copy(AWKWARD_FILE, tmp_path / "src/graph/program.h")
    sources = Sources(SOURCES.generated, SOURCES.include, tmp_path / "src")
    table = function_table(sources)
    assert all(f'"{name}"' in table for name in ("qk_forget", "qk_count", "qk_use"))
    assert "not_exported" not in table
    flags = ["-fsyntax-only", "-Wall", "-Wextra", "-Wno-parentheses", "-Werror"]
    run("cc", *flags, *sources.include_flags(), f"-I{GUEST_SOURCES}", "-xc", "-", input=table)
