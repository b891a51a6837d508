"""qkern installed away from the checkout: from a wheel, and from a git URL."""

import os
import re
import shutil
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest
from tflite_models import small_network
from toolbox import ROOT, qkern_command, run

OFFLINE = "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"
ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "QKERN_TARGET")}
INSTALLED_AS = {name: name for name in ("cli", "codegen", "generated", "templates")}
INSTALLED_AS |= {"runtime/qkern": "", "runtime/include": "include", "runtime/src": "src"}
INSTALLED_AS |= {"runtime/guest": "guest"}
TOP_LEVEL = """pyproject.toml Makefile README.md LICENSE codegen templates generated runtime tests
    cli docs benchmarks examples""".split()


def files_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder) for path in files if not re.search("pyc|edited", path.suffix)}


def new_environment(folder):
    """It borrows this one's packages. Their .pth files are not run, so qkern is not among them."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": folder}))
    packages = "numpy", "jinja2", "markupsafe", "click", "pip", "setuptools", "tflite"
    borrowed = {str(Path(find_spec(name).origin).parents[1]) for name in packages}
    (site / "borrowed.pth").write_text("\n".join(borrowed))
    return site


def wheel(python, source):
    """By way of the source distribution, so that this must be complete too."""
    run(python, "-c", "import setuptools.build_meta as b; b.build_sdist('dist')", cwd=source)
    run(
        python, "-m", "pip", "wheel", *OFFLINE, *source.glob("dist/*.tar.gz"), "-w", source / "dist"
    )
    (built,) = source.glob("dist/*.whl")
    assert "-py3-none-" in built.name
    assert not built.name.endswith("-any.whl")
    return built


def git_url(python, source):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run("git", *identity, *words, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("origin", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_an_installed_copy_stands_alone(origin, tmp_path):
    source, home = tmp_path / "source", tmp_path / "an environment"
    unwanted = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "tests")
    shutil.copytree(ROOT, source, ignore=unwanted)
    site, python, qkern = new_environment(home), home / "bin/python", home / "bin/qkern"
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", origin(python, source))
    shutil.rmtree(source)

    installed = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert installed == {"qkern", "borrowed.pth"}
    for folder, place in INSTALLED_AS.items():
        assert files_in(ROOT / folder) - files_in(site / "qkern" / place) == set()

    script = "import qkern as q; x = q.QTensor([[2, 3]], 1, 0); print(q.Linear(x).accumulate(x), q)"
    no_tools = ENVIRONMENT | {"PATH": "", "QKERN_CACHE": str(tmp_path / "unused")}
    printed = run(python, "-c", script, cwd=tmp_path, env=no_tools)
    assert printed.startswith("[[13]]")
    assert str(site) in printed
    assert not (tmp_path / "unused").exists()

    here = {"cwd": tmp_path, "env": ENVIRONMENT}
    run(qkern, "generate", "-t", "aarch32-neon", "-o", "my kernels", **here)
    committed = sorted((ROOT / "generated/aarch32-neon").iterdir())
    assert committed
    for file in committed:
        assert (tmp_path / "my kernels/aarch32-neon" / file.name).read_text() == file.read_text()
    assert (tmp_path / "my kernels/include/qkern.h").is_file()
    assert "passed" in run(qkern, "verify", "-t", "aarch32-neon", "--only", "Linear", **here)

    (tmp_path / "net.tflite").write_bytes(small_network().to_bytes())
    compiling = "compile", tmp_path / "net.tflite", "-t", "aarch32-neon", "-o"
    run(qkern, *compiling, "from the wheel", cwd=tmp_path, env=no_tools)
    qkern_command(*compiling, tmp_path / "from the checkout")
    run("diff", "-r", "from the wheel", "from the checkout", cwd=tmp_path)


def test_the_top_level_holds_nothing_else():
    made = "build", "dist", "qkern.egg-info"
    names = {path.name for path in ROOT.iterdir() if path.name[0] != "." and path.name not in made}
    assert names <= set(TOP_LEVEL)
