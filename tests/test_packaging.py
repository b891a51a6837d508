"""qkern installed away from the checkout: from a wheel, and from a git URL."""

import re

import pytest
from tflite_models import small_network
from toolbox import ROOT, qkern_command, run
from wheels import ENVIRONMENT, install, site_of, wheel

INSTALLED_AS = {name: name for name in ("cli", "codegen", "generated", "templates")}
INSTALLED_AS |= {"runtime/qkern": "", "runtime/include": "include", "runtime/src": "src"}
INSTALLED_AS |= {"runtime/guest": "guest"}
TOP_LEVEL = """pyproject.toml Makefile README.md LICENSE codegen templates generated runtime tests
    cli docs benchmarks examples""".split()


def files_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder) for path in files if not re.search("pyc|edited", path.suffix)}


def git_url(python, source):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run("git", *identity, *words, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("origin", [wheel, git_url])
def test_an_installed_copy_stands_alone(origin, tmp_path):
    home = install(origin, tmp_path)
    site, python, qkern = site_of(home), home / "bin/python", home / "bin/qkern"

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
