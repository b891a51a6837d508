"""Windows programs under wine, and a Windows Python to run there."""

import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import toolbox

from benchmarks.debian_python import fetched

COMPILERS = {"mingw": "x86_64-w64-mingw32-gcc", "clang": "clang-19 --target=x86_64-w64-mingw32"}
# Later NumPys call a function that wine 8 lacks.
WHEELS = ["numpy<2", "jinja2", "click", "colorama", "pip", "setuptools>=77"]


def prefix(tmp_path_factory):
    def start(folder):
        toolbox.run("wine", "winecfg", "-v", "win10", env=_environment(folder), input="")

    return toolbox.made_once(tmp_path_factory, "wine", start)


def _environment(folder):
    """Without the two overrides, wine offers to download Mono and Gecko."""
    settings = {
        "WINEPREFIX": str(folder),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=",
    }
    return {name: os.environ[name] for name in ("PATH", "HOME")} | settings


def attempt(tmp_path_factory, *command, cwd=None, **variables):
    environment = _environment(prefix(tmp_path_factory)) | variables
    return toolbox.attempt("wine", *command, env=environment, input="", cwd=cwd)


def path(unix):
    return "Z:" + str(unix).replace("/", "\\")


def _install_python(root):
    conda = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
    toolbox.run(*conda, "--platform", "win-64", "--prefix", root, "python=3.11")
    for stray in root.glob("lib"):  # laid out for Linux, and to Windows the same as Lib
        stray.rename(root.with_name("stray"))
    wanted = ["--platform=win_amd64", "--python-version=3.11", "--only-binary=:all:"]
    site = f"--target={root}/Lib/site-packages"
    toolbox.run(sys.executable, "-m", "pip", "install", site, *wanted, *WHEELS)


def python():
    """conda-forge's."""
    return fetched("windows-3.11", _install_python) / "python.exe"


_RELAY = """
import json, os, sys, time
letter = os.path.join(os.path.dirname(__file__), f"{os.getpid()}-{time.time_ns()}")
with open(letter, "w") as file:
    json.dump(sys.argv[1:], file)
os.rename(letter, letter + ".ask")
while not os.path.exists(letter + ".answer"):
    time.sleep(0.01)
status, said, complained = json.load(open(letter + ".answer"))
sys.stdout.write(said), sys.stderr.write(complained), sys.exit(status)
"""


@contextmanager
def relayed(compiler, folder, wine_prefix, complaints):
    """A value for CC under wine. Debian has no compiler that runs on Windows, so this is a Windows
    command that leaves its arguments in `folder` for a cross compiler, and waits for the result."""
    folder.mkdir()
    (folder / "relay.py").write_text(_RELAY)
    finished = threading.Event()

    def from_windows(word):
        drives = wine_prefix / "dosdevices"
        return re.sub(r"([CZ]):/", lambda m: f"{drives}/{m[1].lower()}:/", word.replace("\\", "/"))

    def answer(letter):
        command = [*compiler.split(), *map(from_windows, json.loads(letter.read_text()))]
        done = subprocess.run(command, input="", capture_output=True, text=True)
        complaints.extend(done.stderr.splitlines())
        draft = letter.with_suffix(".draft")
        draft.write_text(json.dumps([done.returncode, done.stdout, done.stderr]))
        draft.rename(letter.with_suffix(".answer"))

    def serve(pool):
        # A letter stays where it is: wine looks a file up again after it renames it, and reports
        # "not enough memory" if it has gone by then.
        taken = set()
        while not finished.wait(0.01):
            for letter in set(folder.glob("*.ask")) - taken:
                taken.add(letter)
                pool.submit(answer, letter)

    with ThreadPoolExecutor(4) as pool:
        pool.submit(serve, pool)
        try:
            yield f'{path(python())} -IS "{path(folder / "relay.py")}"'
        finally:
            finished.set()
