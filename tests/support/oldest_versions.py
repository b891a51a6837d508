"""For `make test-oldest`: checks that what is installed is the oldest that qkern allows."""

import platform
import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.version import Version


def newer_than_allowed():
    for requirement in map(Requirement, metadata.requires("qkern")):
        marker = requirement.marker
        if not marker or any(marker.evaluate({"extra": name}) for name in ("onnx", "tflite")):
            (lowest,) = (item.version for item in requirement.specifier if item.operator == ">=")
            installed = metadata.version(requirement.name)
            print(f"{requirement.name} {installed}")
            if Version(installed) != Version(lowest):
                yield f"{requirement.name} {lowest}"


if __name__ == "__main__":
    python = f"Python {platform.python_version()}"
    print(python)
    if untested := ", ".join(newer_than_allowed()):
        if sys.version_info < (3, 12):
            sys.exit(f"pyproject.toml allows {untested}, which could not be installed")
        print(
            f"NOT TESTED, for lack of wheels for {python}: {untested}.\n"
            "To test those, install Python 3.10 or 3.11, and put it on the PATH or in PYTHON=."
        )
