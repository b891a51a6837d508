"""A program written against the released headers still compiles, and lays out its data alike."""

import platform
import re

import pytest
from toolbox import attempt, qkern_command, run

from released import DATA
from released.c_declarations import checks, functions

LIBRARY = (DATA / "library/include/qkern.h").read_text()
SECOND_LIBRARY = (DATA / "second/qkern.h").read_text()
KERNELS = (DATA / "kernels/qkern_kernels.h").read_text()
KERNEL_SYMBOLS = re.findall(r"qk_layout (\w+)_layout =", KERNELS)


def complaints(released, header):
    source = f'#include "{header}"\n{checks(released)}'
    done = attempt("cc", "-std=c11", "-Werror", "-fsyntax-only", "-xc", "-", input=source)
    assert bool(done.returncode) == bool(done.stderr)
    return done.stderr


@pytest.fixture(scope="module")
def kernel_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    qkern_command("generate", *(f"--kernel={name}" for name in KERNEL_SYMBOLS), "-o", folder)
    return folder


def test_the_librarys_header(tmp_path):
    qkern_command("generate", "-t", "portable", "-o", tmp_path)
    for released in LIBRARY, SECOND_LIBRARY:
        assert complaints(released, tmp_path / "include/qkern.h") == ""


def test_a_compiled_models_header(tmp_path):
    qkern_command("compile", DATA / "second/net.tflite", "-t", "portable", "-o", tmp_path)
    released, today = (
        {line.partition("/*")[0].strip() for line in (folder / "net.h").read_text().splitlines()}
        for folder in (DATA / "second", tmp_path)
    )
    assert released - today == set()


def test_the_header_of_single_kernels(kernel_folder):
    assert complaints(KERNELS, kernel_folder / "qkern_kernels.h") == ""


def test_single_kernels_link_with_qkern_pack_alone(kernel_folder, tmp_path):
    foreign = [name for name in KERNEL_SYMBOLS if platform.machine() not in name]
    uses = ", ".join(f"(void (*)(void)){n}" for n in functions(KERNELS) if n not in foreign)
    (tmp_path / "main.c").write_text(
        f'#include "qkern_kernels.h"\nvoid (*uses[])(void) = {{{uses}}};\nint main(void) {{}}\n'
    )
    sources = [tmp_path / "main.c", kernel_folder / "qkern_pack.c", *kernel_folder.glob("*/*.S")]
    run("cc", "-std=c11", f"-I{kernel_folder}", *sources, "-lm", "-o", tmp_path / "program")


@pytest.mark.parametrize(
    ("header", "switches"),
    [(LIBRARY, set()), (SECOND_LIBRARY, {"QKERN_BUILD_DLL"})],
    ids=["first", "second"],
)
def test_no_released_name_goes_unchecked(header, switches):
    names = set(re.findall(r"\b(?:qkern|QKERN)_\w+", re.sub(r"(?s)/\*.*?\*/", "", header)))
    checked = set(re.findall(r'"(\w+) has changed', checks(header)))
    assert names - checked == {"QKERN_H", "QKERN_API", *switches}
    assert len(functions(KERNELS)) == len(KERNEL_SYMBOLS) + 8


@pytest.mark.parametrize(
    ("header", "old", "new", "named"),
    [
        (LIBRARY, "qkern_num_threads(void)", "qkern_thread_count(void)", "qkern_num_threads"),
        (LIBRARY, "int32_t per_row", "size_t per_row", "qkern_dynamic_run"),
        (LIBRARY, "float min, max;", "float max, min;", "qkern_bounds.min"),
        (LIBRARY, "float min, max;", "float min, max, more;", "qkern_bounds has"),
        (LIBRARY, "float negative_slope", "int32_t negative_slope", ".negative_slope"),
        (LIBRARY, "const float *scales", "float *scales", "qkern_per_axis.scales"),
        (LIBRARY, "QKERN_UINT8, QKERN_INT8,", "QKERN_INT8, QKERN_UINT8,", "QKERN_INT8"),
        (LIBRARY, "typedef int32_t qkern_status", "typedef uint32_t qkern_status", "qkern_status"),
        (LIBRARY, "size_t index);", "int index);", "qkern_task"),
        (KERNELS, "size_t mr, nr, kr;", "size_t nr, mr, kr;", "qk_layout.mr"),
        (KERNELS, "size_t shift, ", "", "qk_pack_depthwise"),
        (KERNELS, "QK_BYTE_CELLS = 1 << 4", "QK_BYTE_CELLS = 1 << 9", "QK_BYTE_CELLS"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_a_change_is_noticed(header, old, new, named, tmp_path):
    (tmp_path / "changed.h").write_text(header.replace(old, new))
    assert named in complaints(header, tmp_path / "changed.h")
