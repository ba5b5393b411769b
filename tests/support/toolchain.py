"""Running a toolchain's Python directly, on a virtual H100."""

from fusionlab import folders
from fusionlab.toolchains import probe, table
from fusionlab.toolchains.install import Installer
from fusionlab.virtual_gpu import build
from fusionlab.virtual_gpu.table import load


def python(name=table.DEFAULT):
    """Return a toolchain's Python, and install it if need be."""
    return Installer(print, print).install(table.find(name))


def virtual_h100(name=table.DEFAULT):
    """Return the variables with which that Python has a virtual H100."""
    library = build.library(probe.require(str(python(name))).header_folders(), folders.cache())
    return build.preload_environment(library) | load()["h100"].environment()
