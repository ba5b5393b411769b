"""`fusionlab doctor`: printing a line for each check, and the remedy for each problem."""

import platform
import shutil
import sys
from collections.abc import Callable

from fusionlab import folders
from fusionlab.analysis import metrics
from fusionlab.cli.display import display
from fusionlab.errors import UsageError
from fusionlab.formatting import pluralize
from fusionlab.options import Request
from fusionlab.report import values
from fusionlab.runner import pipeline
from fusionlab.sources.files import Source
from fusionlab.targets import devices, install, pythons, recipes, setup
from fusionlab.targets.pythons import Interpreter
from fusionlab.virtual_gpu.driver import build
from fusionlab.virtual_gpu.table import DEFAULT as DEFAULT_GPU

_SCRIPT = """
with FusionDefinition() as fd:
    x = fd.define_tensor([-1, -1], [True, True])
    fd.add_output(fd.ops.sum(fd.ops.exp(x), [1]))
fd.execute([torch.randn(64, 256, device="cuda")])
"""


def doctor(toolchain: str | None, python: str | None) -> int:
    checks = _Checks(toolchain, python)
    by_name: dict[str, Callable[[], str]] = {
        "system": checks.system,
        "Python": checks.python,
        "compiler": lambda: " ".join(build.compiler()),
        "disk": checks.disk,
        "builds": checks.builds,
        "driver": checks.driver,
        "fusion": checks.fusion,
    }
    for name, check in by_name.items():
        try:
            print(f"ok     {name:<9}{check()}", flush=True)
        except UsageError as problem:
            print(f"FAULT  {name:<9}{problem}", flush=True)
            checks.all_passed = False
    return 0 if checks.all_passed else 1


class _Checks:
    """The checks of the toolchain that `run` would use. None of them installs anything."""

    def __init__(self, toolchain: str | None, python: str | None) -> None:
        self.toolchain, self.python_option = toolchain, python
        self.recipe = recipes.find(toolchain or recipes.DEFAULT)
        self.interpreter: Interpreter | None = None
        self.all_passed = True

    def system(self) -> str:
        has_own_build = self.python_option or (not self.toolchain and setup.own_python())
        if sys.platform != "linux" or not has_own_build:  # only the wheels need x86-64
            install.require_linux()
        return f"Linux on {platform.machine().replace('_', '-')}"

    def python(self) -> str:
        if self.python_option:
            self.interpreter = pythons.require(self.python_option)
        elif not self.toolchain and (own := setup.own_python()):
            self.interpreter = own
        elif recipes.is_installed(self.recipe):
            self.interpreter = pythons.probe(str(recipes.executable(self.recipe)))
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
        is_slim_enough = self.recipe.may_be_slim and not devices.has_driver()
        to_install = install.SLIM_DISK_GB if is_slim_enough else install.DISK_GB
        needed = 0.1 if self.interpreter or self.python_option else to_install
        if free < needed:
            raise UsageError(
                f"{free:.1f} GB are free for {folders.cache()}, and {needed} are needed. "
                "Make room, or set FUSIONLAB_CACHE to a folder on another disk."
            )
        return f"{free:.0f} GB free for {folders.cache()}"

    def builds(self) -> str:
        if self.interpreter is None:
            return "not checked: there is no toolchain to look at"
        versions = pythons.read_builds(self.interpreter)
        if problem := versions.problem():
            raise UsageError(problem)
        nvfuser = f"for CUDA {versions.nvfuser_cuda}" if versions.nvfuser_cuda else "from source"
        summary = f"torch {versions.torch} for CUDA {versions.torch_cuda}, nvFuser {nvfuser}"
        return f"{summary}; but {versions.warning()}" if versions.warning() else summary

    def driver(self) -> str:
        driver = devices.probe_driver(
            self.interpreter.executable if self.interpreter else sys.executable
        )
        if not driver.capabilities:
            return f"no GPU or no driver: runs use a virtual {DEFAULT_GPU}"
        gpus = devices.resolve((), driver)
        if self.interpreter:  # its torch tells its capabilities as it starts
            devices.require_fit(
                driver, gpus, "the toolchain", pythons.read_builds(self.interpreter).torch_cuda
            )
        else:
            devices.require_fit(
                driver, gpus, "the toolchain", self.recipe.cuda, self.recipe.capabilities
            )
        return "{}, CUDA up to {}.{}".format(
            pluralize(len(driver.capabilities), "GPU"), *driver.cuda
        )

    def fusion(self) -> str:
        """Run one small fusion as `run` would, which on a real GPU also checks its values."""
        if self.interpreter is None or not self.all_passed:
            return "not tried"
        if self.interpreter.slim_site and devices.has_driver():
            return (
                "not tried: the toolchain is slim, and the first run on the GPU installs the rest"
            )
        toolchain = (self.toolchain,) if self.toolchain else ()
        request = Request(toolchain=toolchain, python=self.python_option)
        with display() as listener:
            summary = pipeline.run([Source("/doctor.py", "doctor.py", _SCRIPT)], request, listener)
        if summary.interrupted:
            raise KeyboardInterrupt
        (result,) = summary.results
        kind = "virtual" if result.gpu.virtual else "real"
        where = f"nvFuser {result.toolchain.nvfuser} on a {kind} {result.gpu.title}"
        if result.error or result.check is None:
            remedy = "" if result.gpu.virtual else f". Check the driver; {devices.USE_VIRTUAL}"
            raise UsageError(f"a row sum fails with {where}: {result.error}{remedy}")
        launched = metrics.launches_of(result)
        return " ".join(
            [
                f"{where} makes {launched} of a row sum.",
                values.sentence(result.check),
                *result.notes,
            ]
        )
