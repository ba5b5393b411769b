"""Running a toolchain's Python directly, on a virtual H100."""

from fusionlab.client import devices
from fusionlab.toolchains import probe, table
from fusionlab.toolchains.install import Installer


def python(name=table.DEFAULT):
    """Return a toolchain's Python, and install it if need be."""
    return Installer(print, print).install(table.find(name), slim=True)


def virtual_h100(name=table.DEFAULT):
    """Return the variables with which that Python has a virtual H100."""
    (h100,) = devices.find(["h100"])
    return h100.loader_environment(probe.require(str(python(name)))) | h100.fork_environment()
