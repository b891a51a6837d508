"""`--with`: a user's kernels get qkern's checks, and a mistake in their file gets its line."""

import json
import re
import sys

import pytest
from guides import save_files, steps
from toolbox import qkern_command, run

from qkern.codegen import custom

SSE2 = "x86_64-sse2"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    save_files("own-kernels.md", tmp_path)
    monkeypatch.chdir(tmp_path)


def edited(tmp_path, name, old, new):
    text = (tmp_path / name).read_text()
    assert old in text
    (tmp_path / name).write_text(text.replace(old, new))
    return name


def verified(file, fails=False):
    return qkern_command(
        "verify", "--with", file, "-t", SSE2, "--only", f"*{file[:-3]}*", fails=fails
    )


def test_the_public_names_are_those_of_the_guide():
    assert sorted(custom.__all__) == [
        "Field",
        "Mem",
        "Op",
        "define",
        "each_block",
        "gemm",
        "kernel",
    ]
    (leaky,) = (code for _, file, code in steps("own-kernels.md") if file == "leaky.py")
    assert len(leaky.splitlines()) <= 50


@pytest.mark.parametrize("file", ["leaky.py", "average.py"])
def test_the_guides_kernels_pass(file):
    assert re.search(r" 1 +0 +\d+ +passed", verified(file))


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (
            "leaky.py",
            "Op.MAX_F32",
            "Op.MIN_F32",
            r"wrote it in row \d, column \d of a 4x8 tile.*slope=0",
        ),
        (
            "average.py",
            '"right", b)',
            '"right", b + 2)',
            r"\.S:\d+: movdqu.*overran the end of `b` \(16 bytes\) by 2 bytes",
        ),
        ("average.py", "k, y, left)", "k, a, left)", "changed one of its inputs"),
        ("average.py", "k, y, left)", "k, y, left); k.pavgb(left, k.vector('unset'))", "unset"),
        (
            "average.py",
            "def recipe(k, vectors, args):",
            "def recipe(k, vectors, args):\n    k.store(k.stack('s', 8) + -64, k.load('x', 0))",
            "below the stack pointer",
        ),
    ],
)
def test_a_wrong_kernel_is_caught(tmp_path, file, old, new, message):
    assert re.search(message, verified(edited(tmp_path, file, old, new), fails=True), re.DOTALL)


@pytest.mark.parametrize("result", ["int32", "float32"])
def test_a_gemm_can_give_sums_or_floats(tmp_path, result):
    (tmp_path / "other.py").write_text(
        f"""if True:
        import numpy as np
        from qkern.codegen.custom import Field, Mem, Op, gemm

        def epilogue(k, vectors, args, sums, channel):
            extra = vectors.splat(k, "extra", Mem(k.load("table", args.table), 4))
            for column, values in enumerate(zip(*sums)):
                for value in values:
                    vectors.update(k, Op.ADD_I32, value, extra)
                    if {result == "float32"}:
                        vectors.to_float(k, value)
                        vectors.update(k, Op.ADD_F32, value, channel("offset", column))

        def reference(sums, scale, offset, table):
            total = sums + table[1]
            return total.astype(np.float32) + offset if {result == "float32"} else total

        KERNELS = [gemm("other", "", epilogue=epilogue, reference=reference, result="{result}",
                        fields=[Field("const int32_t*", "table", "")],
                        cases=lambda rng, width: [dict(table=[0, -70000])])]
        """
    )
    assert "passed" in verified("other.py")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import numpy as np", "import numpy as", "average.py:1: SyntaxError"),
        ("import numpy as np", "import no_such_module", "average.py:1: ModuleNotFoundError"),
        ("KERNELS =", "OTHERS =", "must set KERNELS"),
        ("k.pavgb(a, b)", "k.pavgq(a, b)", "average.py:11: x86_64 has no pavgq"),
        ("k.pavgb(a, b)", "1 / 0", "average.py:11: ZeroDivisionError"),
        ('"xr", "pavgb"', '"xq", "pavgb"', "average.py:7: the roles"),
        ('"xr", "pavgb"', '"wr", "paddd"', "paddd is known already"),
        ('"average",', '"add",', "there is a kernel named add"),
        ('"average",', '"pool",', "there is a kernel named pool"),
        ('"average",', '"my-kernel",', "must be a C name"),
        ('"size_t", "size"', '"long", "size"', "cannot be a long"),
        ('"const uint8_t *", "b"', '"const uint8_t *", "a"', "two fields named a"),
        ('"at least one vector"', '"", 1000', "at most 768 bytes"),
        ('"*-neon"', '"riscv*"', "no target with assembly matches"),
        ('"a": a, "b": b}', '"a": a}', "does not set 'b'"),
        ('"a": a, "b": b}', '"a": a + 1000, "b": b}', "does not fit uint8"),
        ('"a": a, "b": b}', '"a": a, "b": b, "c": 1}', "sets 'c'"),
        ("(width, width + 1, 5 * width - 1)", "iter(lambda: 16, 0)", "from 1 to 10000 dicts"),
        ("args, vectors.width", "args.sise, vectors.width", "no field sise, only size, a, b, y"),
        ("lambda size, a, b", "lambda size, a", "average.py, the reference of average: TypeError"),
        ('"size_t", "size"', '"size_t", "linux"', "must be a C name"),
        ('{"y": (a', '{"a": (a', "must return a dict of arrays"),
    ],
)
def test_a_mistake_is_explained(tmp_path, old, new, message):
    assert message in verified(edited(tmp_path, "average.py", old, new), fails=True)


def test_a_mistake_leaves_the_folder_and_nothing_in_it_is_imported(tmp_path):
    words = "generate", "-t", SSE2, "-k", "average", "-o", "out"
    qkern_command(*words, "--with", "average.py")
    (tmp_path / "out/average.py").write_text("raise SystemExit('imported')")
    before = {file: file.read_bytes() for file in tmp_path.glob("out/**/*.*")}
    assert "name its file with --with" in qkern_command("generate", "-o", "out", fails=True)
    (report,) = json.loads(qkern_command("verify", "--from", "out", "--json", fails=True))
    assert report["verdict"] == "NOT VERIFIED" and "--with" in report["obstacle"]
    qkern_command(
        *words, "--with", edited(tmp_path, "average.py", "pavgb(a, b)", "x()"), fails=True
    )
    assert {file: file.read_bytes() for file in tmp_path.glob("out/**/*.*")} == before


def test_the_users_words_stay_comments(tmp_path):
    text = repr("*/ no C /* \\\n#error ??/\n\x00 \u00e9 \\")
    edited(tmp_path, "average.py", '"y = (a + b + 1) / 2."', text)
    edited(tmp_path, "average.py", '"at least one vector"', text)
    qkern_command("generate", "--with", "average.py", "-t", SSE2, "-k", "average", "-o", "out")
    run("cc", "-std=c11", "-Wall", "-Wextra", "-Werror", "-c", "out/qkern_pack.c")
    assert "passed" in qkern_command("verify", "--with", "average.py", "--from", "out")


def test_a_result_can_be_updated_in_place_by_a_reference_from_a_module_beside(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/my_reference.py").write_text("doubled = lambda y: {'y': 2 * y.reshape(2, 2)}")
    (tmp_path / "mine/twice.py").write_text(
        """if True:
        from my_reference import doubled
        from qkern.codegen.custom import Field, Mem, Op, kernel

        def recipe(k, vectors, args):
            y = Mem(k.load("y", args.y))
            value = vectors.load(k, "value", y)
            vectors.update(k, Op.ADD_I32, value, value)
            vectors.store(k, y, value)

        KERNELS = [kernel("twice", "", fields=[Field("int32_t *", "y", "")], recipe=recipe,
                          cases=lambda rng, width: [{"y": [1, -2, 3, 4]}], reference=doubled)]
        """
    )
    words = "verify", "--with", "mine/twice.py", "-t", SSE2, "--only", "twice*"
    assert "passed" in qkern_command(*words)
    assert str(tmp_path / "mine") not in sys.path
    edited(tmp_path, "mine/twice.py", "reference=doubled", "reference=lambda y: {'y': y[1:]}")
    assert "4 values in a case of twice, and 3" in qkern_command(*words, fails=True)


def test_a_kernel_of_other_targets_is_not_called_unknown():
    words = "generate", "--with", "average.py", "-k", "average", "-t", "x86_64-avx2", "-o", "out"
    assert "average is not a kernel of x86_64-avx2" in qkern_command(*words, fails=True)
