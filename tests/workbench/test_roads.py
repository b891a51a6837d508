"""A kernel engineer's day with an installed wheel, for each architecture. It follows the guides."""

import json
import re
import shlex
import shutil
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
from editing import rewritten, spliced
from guides import save_files, steps
from tflite_models import small_network
from toolbox import attempt, emulator, gcc, made_once, make, run
from wheels import ENVIRONMENT, installed_wheel

from qkern.cli._workloads import LAYERS

pytestmark = pytest.mark.slow


class Road(NamedTuple):
    architecture: str
    target: str
    tile: str
    tag: str  # of the engine that the tile gets first
    default: str  # the target's first tile
    cpu: str
    read_past: str  # reads 4 bytes from one before the end of a GEMM's first row
    returning: bytes

    @property
    def kernel(self):
        return f"gemm_{self.tile}{self.tag}_{self.target.replace('-', '_')}"

    def adapted(self, text):
        changes = {
            "gemm_5x16_aarch64_dot": self.kernel,
            "6x16_aarch64_dot": f"{self.default}_{self.target.replace('-', '_')}",
            "aarch64-dot": self.target,
            "5x16": self.tile,
            "aarch64-linux-gnu-gcc": gcc(self.architecture),
            "qemu-aarch64": shlex.join(emulator(self.architecture)),
        }
        return re.sub("|".join(changes), lambda found: changes[found[0]], text)


ROADS = [
    Road("aarch32", "aarch32-neon", "2x8", "c2", "4x8c2", "cortex-a72",
         "ldr r1, [r0, #8]; ldr r2, [r0, #12]; add r1, r1, r2; ldr r1, [r1, #-1]",
         bytes.fromhex("1eff2fe1")),
    Road("aarch64", "aarch64-dot", "5x16", "", "6x16", "neoverse-n1",
         "ldp x9, x10, [x0, #16]; add x9, x9, x10; ldur w9, [x9, #-1]", bytes.fromhex("c0035fd6")),
    Road("x86_64", "x86_64-sse2", "3x8", "", "4x8", "znver3",
         "mov rax, [rdi + 16]; add rax, [rdi + 24]; mov eax, [rax - 1]", bytes.fromhex("c3")),
]  # fmt: skip


class Desk:
    """A folder in which the user has followed both guides."""

    def __init__(self, road, home, folder):
        self.road, self.folder = road, folder
        self.options = {
            "cwd": folder,
            "env": {n: v for n, v in ENVIRONMENT.items() if not re.match("M(AKE|FLAGS)", n)},
        }
        self.options["env"]["PATH"] = f"{home / 'bin'}:{ENVIRONMENT['PATH']}"

    def follow(self, page):
        save_files(page, self.folder)
        for language, file, code in steps(page):
            code = self.road.adapted(code).replace(
                "--only 'average*'", f"--only 'average*' -t {self.plain}"
            )
            if language == "sh":
                run("sh", "-ec", code, **self.options)
            elif not file:
                assert run("python", "-c", code, **self.options).split() == re.findall(
                    r"  # (.*)", code
                )

    @property
    def plain(self):
        return self.road.target.replace("dot", "neon")

    def qkern(self, *words, fails=False, **options):
        done = attempt("qkern", *words, **self.options, **options)
        assert done.returncode == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    def check(self, program, *words):
        return attempt(*emulator(self.road.architecture), program, *words, **self.options)


@pytest.fixture(params=ROADS, ids=lambda road: road.architecture)
def desk(request, tmp_path_factory):
    road, home = request.param, installed_wheel(tmp_path_factory)

    def follow_guides(folder):
        folder.mkdir()
        for page in ("workbench.md", "own-kernels.md"):
            Desk(road, home, folder).follow(page)

    return Desk(road, home, made_once(tmp_path_factory, f"desk-{road.architecture}", follow_guides))


def test_a_vendored_kernel_is_verified_with_its_packer(desk, tmp_path):
    folder = shutil.copytree(desk.folder / "one", tmp_path / "one")
    packer = folder / "qkern_pack.c"
    with rewritten(packer, packer.read_text().replace("layer->bias[n]", "layer->bias[0]")):
        assert "its packer" in desk.qkern("verify", "--from", folder, fails=True)
    assert "up to date" in desk.qkern("generate", "-o", folder, "--check")


def test_a_crash_is_located_replayed_and_debugged(desk, tmp_path):
    folder = shutil.copytree(desk.folder / "one", tmp_path / "one")
    (file,) = folder.glob("*/*.S")
    file.write_text(spliced(file.read_text(), desk.road.read_past.replace("; ", "\n    ")))
    lines, culprit = file.read_text().splitlines(), desk.road.read_past.rpartition("; ")[2]
    report = desk.qkern("verify", "--from", folder, fails=True)
    assert f"at {file}:{lines.index(f'    {culprit}') + 1}: {culprit}\n" in report
    assert re.search(r"overran the end of `a` \(\d+ bytes\) by 3 bytes", report)

    _, _, *replay = shlex.split(report.splitlines()[-1])
    again = desk.qkern(*replay, fails=True).splitlines()
    assert again[1].split()[-2] == "1" and again[2:] == report.splitlines()[2:]
    session = desk.qkern(*replay, "--gdb", input="delete\ncontinue\nquit\n")
    assert re.search(rf"Breakpoint 1, qk_{file.stem} \(\)\s+at {re.escape(str(file))}:\d+", session)
    assert re.search(
        rf"SIGSEGV.*\n{lines.index(f'    {culprit}') + 1}\s+{re.escape(culprit)}",
        session,
        re.DOTALL,
    )


def test_an_unknown_core_gets_a_suggestion(desk):
    refusal = desk.qkern(
        "analyze", "-t", desk.road.target, "--cpu", desk.road.cpu + "q", fails=True
    )
    assert refusal.endswith(f"try --cpu {desk.road.cpu}\n")


def test_a_model_is_tuned_and_compiled_with_the_result(desk, tmp_path):
    road, model = desk.road, tmp_path / "my net.tflite"
    model.write_bytes(small_network().to_bytes())
    words = "tune", model, "-t", road.target, "--cpu", road.cpu, "--tile", road.tile, "--json"
    result = json.loads(desk.qkern(*words))
    assert {trial["tile"] for trial in result["trials"]} == {road.tile, f"{road.tile},default"}
    assert result["verification"] == "passed" and min(result["counts"]) >= 1
    _, *compiling, _ = shlex.split(result["compile_command"])
    desk.qkern(*compiling, tmp_path / "tuned")
    desk.qkern(
        "compile", model, "-t", road.target, "--tiles-from", "kernels", "-o", tmp_path / "kept"
    )
    for folder in ("tuned", "kept"):
        assert list((tmp_path / folder / road.target).glob(f"*gemm_tflite_{road.tile}*.S"))
    make(tmp_path / "tuned", f"CC={gcc(road.architecture)}", "STATIC=1", "CFLAGS=-O0")
    assert desk.check(tmp_path / "tuned/qkern_check", "--runs", 1).returncode == 0


def test_the_board_program_checks_own_kernels_and_times_layers(desk, tmp_path):
    folder = shutil.copytree(desk.folder / "kernels", tmp_path / "kernels")
    own = ["--with", "leaky.py", "--with", "average.py"]
    desk.qkern("generate", *own, "-o", folder)
    assert "takes --with" in desk.qkern("generate", "-o", folder, "--check")
    verifying = "verify", "--from", folder, "-t", desk.plain, "--only", "average*"
    assert "NOT VERIFIED" in desk.qkern(*verifying, fails=True)
    assert "passed" in desk.qkern(*verifying, *own)

    options = f"CC={gcc(desk.road.architecture)}", "STATIC=1", "CFLAGS=-Werror"
    assert make(folder, *options, "qkern_check") == ""
    words = "--target", desk.road.target.upper(), "--junit", tmp_path / "results.xml", "--json", "-"
    done = desk.check(folder / "qkern_check", *words)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    files = {file.stem for file in folder.glob("**/*.S")}
    names = [kernel["name"] for kernel in found["kernels"]]
    assert {name for name in names if not name.endswith("portable")} == files
    assert any(name.startswith("gemm_leaky") for name in files)
    assert [layer["layer"] for layer in found["layers"]] == [layer.name for layer in LAYERS]
    assert [layer["macs"] for layer in found["layers"]] == [layer.macs for layer in LAYERS]
    assert all(layer["seconds"] > 0 for layer in found["layers"])
    assert [
        case.get("name") for case in ElementTree.parse(tmp_path / "results.xml").iter("testcase")
    ] == names


def entries(program):
    """Where each function starts in the file."""
    load = re.search(r"LOAD +(0x\w+) (0x\w+) .* R E", run("llvm-readelf-19", "-lW", program))
    symbols = (line.split() for line in run("llvm-nm-19", "--defined-only", program).splitlines())
    return {name: int(at, 16) - int(load[2], 16) + int(load[1], 16) for at, _, name in symbols}


def test_the_board_program_fails_if_any_one_kernel_is_damaged(desk, tmp_path):
    program, damaged = desk.folder / "kernels/qkern_check", tmp_path / "qkern_check"
    code, starts, returning = program.read_bytes(), entries(program), desk.road.returning
    names = [file.stem for file in (desk.folder / "kernels").glob("*/*.S")]
    assert len(names) > 50
    shutil.copy(program, damaged)
    for name in names:
        at = starts[f"qk_{name}"]
        damaged.write_bytes(code[:at] + returning + code[at + len(returning) :])
        done = desk.check(damaged, "--only", name, "--junit", "-")
        assert done.returncode == 1, name
        assert (
            ElementTree.fromstring(done.stdout).find(f".//testcase[@name='{name}']/failure")
            is not None
        )
