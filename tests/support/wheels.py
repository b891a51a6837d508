"""Installing qkern away from the checkout."""

import os
import shutil
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

from toolbox import ROOT, made_once, run

OFFLINE = "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"
ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "QKERN_TARGET")}


def site_of(home):
    return Path(sysconfig.get_path("purelib", "posix_prefix", {"base": home}))


def new_environment(folder):
    """It borrows this one's packages. Their .pth files are not run, so qkern is not among them."""
    venv.create(folder, symlinks=True)
    packages = (
        "numpy",
        "jinja2",
        "markupsafe",
        "click",
        "pip",
        "setuptools",
        "tflite",
        "flatbuffers",
    )
    borrowed = {str(Path(find_spec(name).origin).parents[1]) for name in packages}
    (site_of(folder) / "borrowed.pth").write_text("\n".join(borrowed))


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


def install(origin, folder):
    """Makes `an environment` there, and leaves no source behind."""
    source, home = folder / "source", folder / "an environment"
    unwanted = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "tests")
    shutil.copytree(ROOT, source, ignore=unwanted)
    new_environment(home)
    python = home / "bin/python"
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", origin(python, source))
    shutil.rmtree(source)
    return home


def installed_wheel(tmp_path_factory):
    return (
        made_once(tmp_path_factory, "wheel", lambda folder: install(wheel, folder))
        / "an environment"
    )
