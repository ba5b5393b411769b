import os
import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from fusionlab import places
from fusionlab.toolchains import table
from fusionlab.toolchains.install import Installer
from fusionlab.toolchains.probe import require
from fusionlab.virtual_gpu import build
from fusionlab.virtual_gpu.table import load

settings.register_profile("fusionlab", deadline=None, derandomize=True, database=None)
settings.load_profile("fusionlab")


@pytest.fixture(scope="session", autouse=True)
def _no_settings_of_the_user(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSIONLAB_CONFIG", str(tmp_path_factory.mktemp("config")))
        for name in [name for name in os.environ if name.startswith("NVFUSER_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def toolchain_python():
    """The default toolchain, which is bare. If it cannot be installed, the test fails."""
    return Installer(print, print).python(table.load()[table.DEFAULT])


@pytest.fixture(scope="session")
def virtual_h100(toolchain_python):
    """The environment in which a plain Python process has a virtual H100."""
    library = build.library(require(str(toolchain_python)).header_folders(), places.cache())
    return build.preload_environment(library) | load()["h100"].environment()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


@pytest.fixture(scope="session")
def scripted_python(tmp_path_factory, toolchain_python, virtual_h100):
    """A Python that seems to have a real GPU: the virtual one, with scripted_clock.c."""
    clock = tmp_path_factory.mktemp("clock") / "clock.so"
    source = Path(__file__).with_name("scripted_clock.c")
    subprocess.run([*build.compiler(), "-shared", "-fPIC", source, "-o", clock, "-ldl"], check=True)
    settings = virtual_h100 | {"LD_PRELOAD": f"{clock}:{virtual_h100['LD_PRELOAD']}"}
    command = [
        "env",
        *(f"{name}={value}" for name, value in settings.items()),
        str(toolchain_python),
    ]
    python = clock.with_name("python")
    python.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    python.chmod(0o755)
    return python
