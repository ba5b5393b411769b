"""`fusionlab doctor`: printing a line for each check, and the remedy for each problem."""

import shutil
import sys
from collections.abc import Callable

from fusionlab import folders
from fusionlab.cli.display import display
from fusionlab.client.targets import TargetOptions, open_targets
from fusionlab.errors import UsageError
from fusionlab.formatting import pluralize
from fusionlab.toolchains import builds, choose, install, probe, table
from fusionlab.toolchains.probe import Interpreter
from fusionlab.virtual_gpu import build
from fusionlab.virtual_gpu.table import DEFAULT as DEFAULT_GPU


def doctor(toolchain: str | None, python: str | None) -> int:
    checks = _Checks(toolchain, python)
    by_name: dict[str, Callable[[], str]] = {
        "system": _system,
        "Python": checks.python,
        "compiler": lambda: " ".join(build.compiler()),
        "disk": checks.disk,
        "builds": checks.builds,
        "driver": checks.driver,
        "start": checks.start,
    }
    for name, check in by_name.items():
        try:
            print(f"ok     {name:<9}{check()}", flush=True)
        except UsageError as problem:
            print(f"FAULT  {name:<9}{problem}", flush=True)
            checks.all_passed = False
    return 0 if checks.all_passed else 1


def _system() -> str:
    install.require_linux()
    return "Linux on x86-64"


class _Checks:
    """The checks of the toolchain that `run` would use. None of them installs anything."""

    def __init__(self, toolchain: str | None, python: str | None) -> None:
        self.toolchain, self.python_option = toolchain, python
        self.recipe = table.find(toolchain or table.DEFAULT)
        self.interpreter: Interpreter | None = None
        self.all_passed = True

    def python(self) -> str:
        if self.python_option:
            self.interpreter = probe.require(self.python_option)
        elif not self.toolchain and (own := choose.current()):
            self.interpreter = own
        elif install.is_installed(self.recipe):
            self.interpreter = probe.probe(str(install.executable(self.recipe)))
        if self.interpreter:
            return "{} ({}.{})".format(self.interpreter.executable, *self.interpreter.version)
        base = (
            install.find_python(self.recipe)
            or f"a Python {self.recipe.pythons[0]} that uv downloads"
        )
        return f"{self.recipe.name} is not installed yet; the first run installs it on {base}"

    def disk(self) -> str:
        folder = next(each for each in [folders.cache(), *folders.cache().parents] if each.exists())
        free = shutil.disk_usage(folder).free / 1e9
        needed = 0.1 if self.interpreter or self.python_option else install.DISK_GB
        if free < needed:
            raise UsageError(
                f"{free:.1f} GB are free for {folders.cache()}, and {needed} are needed. "
                "Make room, or set FUSIONLAB_CACHE to a folder on another disk."
            )
        return f"{free:.0f} GB free for {folders.cache()}"

    def builds(self) -> str:
        if self.interpreter is None:
            return "not checked: there is no toolchain to look at"
        versions = builds.read(self.interpreter)
        if problem := versions.problem():
            raise UsageError(problem)
        nvfuser = f"for CUDA {versions.nvfuser_cuda}" if versions.nvfuser_cuda else "from source"
        summary = f"torch {versions.torch} for CUDA {versions.torch_cuda}, nvFuser {nvfuser}"
        return f"{summary}; but {versions.warning()}" if versions.warning() else summary

    def driver(self) -> str:
        python = self.interpreter or probe.probe(sys.executable)
        count, newest = python.driver() if python else (0, 0)
        if not count:
            return f"no GPU or no driver: runs use a virtual {DEFAULT_GPU}"
        wanted = self.recipe.cuda
        if self.interpreter:
            wanted = builds.read(self.interpreter).torch_cuda or wanted
        supported = f"{newest // 1000}.{newest % 1000 // 10}"
        if newest // 1000 < int(wanted.partition(".")[0]):
            raise UsageError(
                f"it supports CUDA up to {supported}, and the toolchain needs {wanted}. Update the "
                f"driver, pick an older --toolchain, or use a virtual GPU: --gpu {DEFAULT_GPU}."
            )
        return f"{pluralize(count, 'GPU')}, CUDA up to {supported}"

    def start(self) -> str:
        if self.interpreter is None or not self.all_passed:
            return "not tried"
        toolchain = (self.toolchain,) if self.toolchain else ()
        options = TargetOptions(toolchains=toolchain, python=self.python_option)
        with display() as listener, open_targets(options, listener.installer) as (target,):
            machine = target.machine
        kind = "virtual" if machine.gpu.virtual else "real"
        return f"nvFuser {machine.toolchain.nvfuser} starts on a {kind} {machine.gpu.title}"
