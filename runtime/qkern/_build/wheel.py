"""The setuptools commands that put the native library in the wheel. Not used at run time."""

from __future__ import annotations

import platform
import runpy
import struct
from pathlib import Path

from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py


class BuildWithLibrary(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # a checkout builds on first use, so that edits take effect
            return
        tools = runpy.run_path(str(Path(__file__).with_name("toolchain.py")))
        architecture = tools["architecture_of"](platform.machine(), struct.calcsize("P"))
        library = Path(self.build_lib, "qkern", tools["LIBRARY_NAME"])
        selection = tools["build_library"](tools["host_compiler"](), architecture, library)
        if selection.left_out:
            self.warn(selection.notice)


class PlatformWheel(bdist_wheel):
    """For one platform and any Python 3, since the library is loaded with ctypes."""

    def finalize_options(self) -> None:
        self.distribution.has_ext_modules = lambda: True  # type: ignore[method-assign]
        super().finalize_options()

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]
