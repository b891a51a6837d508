"""The setuptools commands that put the native library in the wheel. Not used at run time."""

from __future__ import annotations

import importlib
import platform
import struct
import sys
from pathlib import Path
from types import ModuleType

from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py


def load_toolchain() -> ModuleType:
    """From this folder as a package of its own: importing qkern needs NumPy, which a build lacks."""
    package = sys.modules["qkern_build"] = ModuleType("qkern_build")
    package.__path__ = [str(Path(__file__).parent)]
    return importlib.import_module("qkern_build.toolchain")


class BuildWithLibrary(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # a checkout builds on first use, so that edits take effect
            return
        tools = load_toolchain()
        architecture = tools.architecture_of(platform.machine(), struct.calcsize("P"))
        library = Path(self.build_lib, "qkern", tools.LIBRARY_NAME)
        selection = tools.build_library(tools.host_compiler(), architecture, library)
        if selection.left_out:
            self.warn(selection.notice)


class PlatformWheel(bdist_wheel):
    """For one platform and any Python 3, since the library is loaded with ctypes."""

    def finalize_options(self) -> None:
        self.distribution.has_ext_modules = lambda: True  # type: ignore[method-assign]
        super().finalize_options()

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]
