"""Which part may import which, and what is public."""

import ast
import graphlib
import importlib.util
import re
import sys

import pytest
from toolbox import ROOT, run

import qkern
from qkern.codegen.builder import Builder
from qkern.codegen.engines.x86.isa import X86_64

FOLDERS = {"qkern": "runtime/qkern", "qkern.codegen": "codegen", "qkern.cli": "cli"}
PUBLIC = """
    Model load QTensor TargetError quantize target targets set_num_threads
    Linear DynamicLinear Conv1d Conv2d ConvTranspose1d ConvTranspose2d
    sigmoid hardsigmoid tanh relu hardswish silu gelu leaky_relu elementwise add mul matmul
    concat pad max_pool1d max_pool2d avg_pool2d adaptive_avg_pool2d interpolate softmax
""".split()


def imported_names(source, package):
    """Absolute, and from every depth: an import inside a function counts too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def imports(package, folder):
    files = sorted((ROOT / folder).rglob("*.py"))
    assert files
    for file in files:
        inner = ".".join([package, *file.relative_to(ROOT / folder).parent.parts])
        for name in imported_names(file.read_text(encoding="utf-8"), inner):
            if name.partition(".")[0] not in sys.stdlib_module_names:
                yield str(file.relative_to(ROOT)), name


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def test_relative_and_nested_imports_are_seen():
    source = "import a.b\ndef f():\n    from .. import codegen\n    from ..cli.x import y"
    found = list(imported_names(source, "qkern._verify"))
    assert found == ["a.b", "qkern.codegen", "qkern.cli.x.y"]


@pytest.mark.parametrize(
    ("package", "folder", "allowed"),
    [
        ("qkern.codegen", "codegen", ["qkern.codegen", "jinja2", "peachpy"]),
        ("qkern._reference", "runtime/qkern/_reference", ["qkern._reference", "numpy"]),
    ],
)
def test_the_generator_and_the_reference_stand_alone(package, folder, allowed):
    assert [item for item in imports(package, folder) if not within(item[1], *allowed)] == []


PYTHON_ROOMS = ["_errors", "_build", "_backends", "_ops", "_graph"]  # each may use those before it
C_ROOMS = ["core", "portable", "gemm", "elementwise", "floats", "spatial", "conv", "graph"]


def test_a_python_room_uses_only_those_under_it():
    upward = []
    for file, name in imports("qkern", "runtime/qkern"):
        room = file.split("/")[2].removesuffix(".py")
        if room in PYTHON_ROOMS and within(name, "qkern"):
            allowed = PYTHON_ROOMS[: PYTHON_ROOMS.index(room) + 1]
            upward += [] if name.split(".")[1] in allowed else [(file, name)]
    assert upward == []


def c_includes():
    src = ROOT / "runtime/src"
    return {
        file.relative_to(src).as_posix(): re.findall(r'#include "(\w+/.*)"', file.read_text())
        for file in src.rglob("*.[ch]")
    }


def test_a_c_room_uses_only_those_under_it():
    def level(path):
        return C_ROOMS.index(path.split("/")[0])

    found = [(file, header) for file, headers in c_includes().items() for header in headers]
    assert len(found) > 50
    assert [(file, header) for file, header in found if level(header) > level(file)] == []


def test_c_files_have_different_names_since_a_generated_library_has_them_in_one_folder():
    names = [
        file.name for file in (ROOT / "runtime/src").rglob("*.c") if "portable" not in file.parts
    ]
    assert len(names) == len(set(names))


def test_no_files_form_a_circle():
    modules = {}
    for package, folder in FOLDERS.items():
        for file in (ROOT / folder).rglob("*.py"):
            parts = file.relative_to(ROOT / folder).with_suffix("").parts
            name = ".".join([package, *parts]).removesuffix(".__init__")
            modules[name] = str(file.relative_to(ROOT))
    uses = {}
    for package, folder in FOLDERS.items():
        for file, name in imports(package, folder):
            if module := modules.get(name) or modules.get(name.rpartition(".")[0]):
                uses.setdefault(file, set()).add(module)
    assert len(uses) > 100
    graphlib.TopologicalSorter(uses | c_includes()).prepare()  # it names a circle that it finds


def test_the_runtime_does_not_import_the_generator():
    found = imports("qkern", "runtime/qkern")
    assert [item for item in found if within(item[1], "qkern.codegen", "qkern.cli", "jinja2")] == []


def test_no_operator_computes_with_the_reference():
    found = imports("qkern", "runtime/qkern")
    users = {file for file, name in found if within(name, "qkern._reference")}
    assert [file for file in users if "/_verify/" not in file and "/_reference/" not in file] == []


def test_nothing_imports_the_checkouts_folders_by_their_own_names():
    folders = "codegen", "cli", "runtime", "templates", "generated", "benchmarks", "tests"
    found = [item for package, folder in FOLDERS.items() for item in imports(package, folder)]
    assert [item for item in found if within(item[1], *folders)] == []


def test_running_a_layer_needs_only_numpy():
    script = """if True:
        import sys
        before = set(sys.modules)
        import qkern
        x = qkern.quantize([[1.0, 2.0]])
        qkern.Linear(x)(x, 1.0, 0).dequantize()
        loaded = {name for name in set(sys.modules) - before if name[0] != "_"}
        print(*{name.partition(".")[0] for name in loaded} - sys.stdlib_module_names)
        assert "qkern.codegen" not in loaded
    """
    assert sorted(run(sys.executable, "-c", script).split()) == ["numpy", "qkern"]


def test_the_public_names():
    ours = {
        name: value
        for name, value in vars(qkern).items()
        if name[0] != "_" and getattr(value, "__module__", "").startswith("qkern")
    }
    assert sorted(ours) == sorted(PUBLIC)
    assert [name for name, value in ours.items() if not value.__doc__] == []
    with pytest.raises(AttributeError, match="no attribute 'linear'"):
        qkern.linear  # noqa: B018


def test_only_the_importers_are_public_modules():
    names = {path.stem for path in (ROOT / "runtime/qkern").iterdir() if path.name[0] not in "_."}
    assert names == {"onnx", "tflite", "torch", "py"}  # the last is py.typed


# Each may use those before it. The generator's other files, such as emit.py, stand above them all.
GENERATOR_ROOMS = [
    ["errors", "ir", "spec", "regalloc", "rules", "isa", "builder"],
    ["schedule"],
    ["engines"],
    ["recipes"],
    ["catalog", "assemble"],  # the catalog assembles a tile to learn whether it fits
]
ARCHITECTURE_FOLDERS = {file.parent.name for file in ROOT.glob("codegen/engines/*/__init__.py")}


def test_a_room_of_the_generator_uses_only_those_under_it():
    levels = {name: level for level, names in enumerate(GENERATOR_ROOMS) for name in names}
    upward = []
    for file, name in imports("qkern.codegen", "codegen"):
        room = file.split("/")[1].removesuffix(".py")
        if room in levels and levels.get(name.split(".")[2], len(levels)) > levels[room]:
            upward.append((file, name))
    assert upward == []


def test_an_architecture_is_used_by_no_other_and_by_nothing_above_the_engines():
    assert {"x86", "arm", "aarch32", "aarch64"} <= ARCHITECTURE_FOLDERS
    strays = []
    for file, name in imports("qkern.codegen", "codegen"):
        for folder in ARCHITECTURE_FOLDERS:
            place = file.split("/")[1:-1]
            shares_arm = folder == "arm" and place[-1:] in (["aarch32"], ["aarch64"])
            allowed = place in (["engines"], ["engines", folder]) or shares_arm
            if within(name, f"qkern.codegen.engines.{folder}") and not allowed:
                strays.append((file, name))
    assert strays == []


def instructions_named(source):
    """The builder, always called `k`, takes any name that it does not have for a mnemonic."""
    neutral = set(dir(Builder(X86_64, frozenset()))) - {"emit", "program"}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("k", "self.k"):
            yield from {node.attr} - neutral
        elif isinstance(node, ast.Call) and ast.unparse(node).startswith("getattr(k,"):
            yield "getattr"


def test_recipes_name_no_instruction():
    sample = "k.load('a', 0); k.vpaddd(a); self.k.emit('sdot'); getattr(k, name)"
    assert sorted(instructions_named(sample)) == ["emit", "getattr", "vpaddd"]
    files = sorted(ROOT.glob("codegen/recipes/*.py"))
    assert len(files) > 10
    assert [(f.name, word) for f in files for word in instructions_named(f.read_text())] == []


def test_only_its_own_folder_of_the_generator_names_a_target():
    named = [
        (file.name, node.value)
        for file in ROOT.glob("codegen/**/*.py")
        if file.parent.name not in ARCHITECTURE_FOLDERS
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant)
        and re.fullmatch(r"(x86_64|aarch\d\d)-\w+", str(node.value))
    ]
    assert named == []
