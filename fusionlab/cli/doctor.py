"""`fusionlab doctor`: each check gives a line, and each fault its remedy."""

import shutil
import sys
from collections.abc import Callable

from fusionlab import places
from fusionlab.cli.display import display
from fusionlab.errors import UsageError
from fusionlab.runner import targets
from fusionlab.runner.request import Request
from fusionlab.toolchains import builds, choose, install, probe, table
from fusionlab.toolchains.probe import Interpreter
from fusionlab.virtual_gpu import build
from fusionlab.virtual_gpu.table import DEFAULT as DEFAULT_GPU


def doctor(toolchain: str | None, python: str | None) -> int:
    patient = _Patient(toolchain, python)
    checks: dict[str, Callable[[], str]] = {
        "system": _system,
        "Python": patient.python,
        "compiler": lambda: " ".join(build.compiler()),
        "disk": patient.disk,
        "builds": patient.builds,
        "driver": patient.driver,
        "start": patient.start,
    }
    for name, check in checks.items():
        try:
            print(f"ok     {name:<9}{check()}", flush=True)
        except UsageError as fault:
            print(f"FAULT  {name:<9}{fault}", flush=True)
            patient.is_well = False
    return int(not patient.is_well)


def _system() -> str:
    install.require_linux()
    return "Linux on x86-64"


class _Patient:
    """The toolchain that `run` would use. Nothing is installed to look at it."""

    def __init__(self, toolchain: str | None, python: str | None) -> None:
        self.named, self.given = toolchain, python
        self.recipe = table.find(toolchain or table.DEFAULT)
        self.found: Interpreter | None = None
        self.is_well = True

    def python(self) -> str:
        if self.given:
            self.found = probe.require(self.given)
        elif not self.named and (own := choose.current()):
            self.found = own
        elif install.is_installed(self.recipe):
            self.found = probe.probe(str(install.executable(self.recipe)))
        if self.found:
            return "{} ({}.{})".format(self.found.executable, *self.found.version)
        base = (
            install.find_python(self.recipe)
            or f"a Python {self.recipe.pythons[0]} that uv downloads"
        )
        return f"{self.recipe.name} is not installed yet; the first run installs it on {base}"

    def disk(self) -> str:
        folder = next(each for each in [places.cache(), *places.cache().parents] if each.exists())
        free = shutil.disk_usage(folder).free / 1e9
        needed = 0.1 if self.found or self.given else install.DISK_GB
        if free < needed:
            raise UsageError(
                f"{free:.1f} GB are free for {places.cache()}, and {needed} are needed. "
                "Make room, or set FUSIONLAB_CACHE to a folder on another disk."
            )
        return f"{free:.0f} GB free for {places.cache()}"

    def builds(self) -> str:
        if self.found is None:
            return "not checked: there is no toolchain to look at"
        built = builds.of(self.found)
        if fault := built.fault():
            raise UsageError(fault)
        nvfuser = f"for CUDA {built.nvfuser_cuda}" if built.nvfuser_cuda else "from source"
        said = f"torch {built.torch} for CUDA {built.torch_cuda}, nvFuser {nvfuser}"
        return f"{said}; but {built.doubt()}" if built.doubt() else said

    def driver(self) -> str:
        asker = self.found or probe.probe(sys.executable)
        count, newest = asker.driver() if asker else (0, 0)
        if not count:
            return f"no GPU or no driver: runs use a virtual {DEFAULT_GPU}"
        wanted = (builds.of(self.found).torch_cuda if self.found else None) or self.recipe.cuda
        supported = f"{newest // 1000}.{newest % 1000 // 10}"
        if newest // 1000 < int(wanted.partition(".")[0]):
            raise UsageError(
                f"it supports CUDA up to {supported}, and the toolchain needs {wanted}. Update the "
                f"driver, pick an older --toolchain, or use a virtual GPU: --gpu {DEFAULT_GPU}."
            )
        return f"{count} GPU{'s' * (count > 1)}, CUDA up to {supported}"

    def start(self) -> str:
        if self.found is None or not self.is_well:
            return "not tried"
        named = (self.named,) if self.named else ()
        request = Request((), toolchains=named, python=self.given)
        with display() as shown, targets.opened(request, shown.installer) as (target,):
            machine = target.machine
        kind = "virtual" if machine.gpu.virtual else "real"
        return f"nvFuser {machine.toolchain.nvfuser} starts on a {kind} {machine.gpu.title}"
