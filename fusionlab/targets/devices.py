"""The GPUs that a run can name, real or virtual, and whether a toolchain fits them."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fusionlab import folders
from fusionlab.errors import UsageError
from fusionlab.jobs import ExecutorSettings
from fusionlab.targets import recipes
from fusionlab.targets.pythons import Interpreter, last_printed_line
from fusionlab.virtual_gpu import table
from fusionlab.virtual_gpu.driver import build, stubs
from fusionlab.virtual_gpu.table import VirtualGpu

_REAL_NAME = re.compile(r"cuda(?::(\d+))?", re.I)
_DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))  # the latter in WSL
_ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


_DRIVER_CODE = """
import ctypes, json
def ask(call, *arguments):
    answer = ctypes.c_int()
    call(ctypes.byref(answer), *arguments)
    return answer.value
driver = ctypes.CDLL("libcuda.so.1")
count = 0 if driver.cuInit(0) else ask(driver.cuDeviceGetCount)
MAJOR, MINOR = 75, 76
attribute = driver.cuDeviceGetAttribute
gpus = [[ask(attribute, part, gpu) for part in (MAJOR, MINOR)] for gpu in range(count)]
print(json.dumps([ask(driver.cuDriverGetVersion), gpus]))
"""


USE_VIRTUAL = f"a virtual GPU needs neither driver nor GPU: --gpu {table.DEFAULT}"


@dataclass(frozen=True)
class Driver:
    cuda: tuple[int, int] = (0, 0)  # the newest version that it supports
    capabilities: tuple[tuple[int, int], ...] = ()  # of each GPU


def probe_driver(executable: str) -> Driver:
    """Describe the CUDA driver that a Python would load. Without one, there is no GPU."""
    if not (printed := last_printed_line(executable, _DRIVER_CODE)):
        return Driver()
    version, gpus = json.loads(printed)
    return Driver((version // 1000, version % 1000 // 10), tuple(map(tuple, gpus)))


@dataclass(frozen=True)
class RealDevice:
    index: int

    @property
    def name(self) -> str:
        return f"cuda:{self.index}"

    def worker_environment(self, python: Interpreter) -> dict[str, str]:
        return {}

    def fork_environment(self) -> dict[str, str]:
        """Return the variables that make this the only GPU of a fork."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        chosen = visible.split(",")[self.index] if visible else str(self.index)
        return {"CUDA_VISIBLE_DEVICES": chosen}


@dataclass(frozen=True)
class VirtualDevice:
    gpu: VirtualGpu

    @property
    def name(self) -> str:
        return self.gpu.name

    def loader_environment(self, python: Interpreter) -> dict[str, str]:
        """Return the variables that make a Python load the virtual GPU, which is built for it."""
        library = build.library(python.header_folders(), folders.cache())
        includes = {"FUSIONLAB_NVRTC_INCLUDES": "\n".join(f"-I{f}" for f in python.cub_folders())}
        return build.preload_environment(library, _stubs(python)) | includes

    def worker_environment(self, python: Interpreter) -> dict[str, str]:
        # A script's child processes need the stubs to import torch, but must take none to a GPU.
        inherited = None if has_driver() else _stubs(python)
        environment = {
            **self.loader_environment(python),
            "FUSIONLAB_CHILD_LD_PRELOAD": build.prepended("LD_PRELOAD"),
            "FUSIONLAB_CHILD_LD_LIBRARY_PATH": build.prepended("LD_LIBRARY_PATH", inherited),
            "CUDA_VISIBLE_DEVICES": "0",
            "USE_PYTORCH_KERNEL_CACHE": "0",
            "OMP_WAIT_POLICY": "PASSIVE",  # forks share the cores, so idle threads must not spin
        }
        for name in _ALLOCATOR_SETTINGS:
            if name in os.environ:  # its other modes need calls that the virtual GPU lacks
                environment[name] = "expandable_segments:False"
        return environment

    def fork_environment(self) -> dict[str, str]:
        """Return the variables that make the virtual GPU this one."""
        return self.gpu.environment()


Device = RealDevice | VirtualDevice


def _stubs(python: Interpreter) -> Path | None:
    return stubs.folder(python.slim_site, folders.cache()) if python.slim_site else None


def virtual_gpus() -> dict[str, VirtualGpu]:
    """Return the shipped virtual GPUs and the user's own, by name."""
    return table.load(folders.config() / "gpus.csv")


def find(names: Sequence[str]) -> list[Device]:
    """Return the devices of these names, each once."""
    known = virtual_gpus()
    devices: list[Device] = []
    for name in names:
        real = _REAL_NAME.fullmatch(name)
        devices.append(
            RealDevice(int(real[1] or 0)) if real else VirtualDevice(table.find(name, known))
        )
    return list(dict.fromkeys(devices))


def executor_settings(memory_bytes: int) -> ExecutorSettings:
    return ExecutorSettings(tuple(build.compiler()), str(folders.cache() / "kernels"), memory_bytes)


def are_virtual(devices: Sequence[Device]) -> bool:
    return all(isinstance(device, VirtualDevice) for device in devices)


def has_driver() -> bool:
    return any(file.exists() for file in _DRIVER_FILES)


def resolve(named: Sequence[Device], driver: Driver) -> Sequence[Device]:
    """Check that the named devices exist. With none named, prefer a real GPU to a virtual one."""
    count = len(driver.capabilities)
    for device in named:
        if isinstance(device, RealDevice) and device.index >= count:
            has = f"only {count}" if count else "no CUDA GPU, or no driver for one"
            raise UsageError(
                f"--gpu {device.name}: this machine has {has}. "
                "`fusionlab gpus` lists the virtual ones."
            )
    return named or find(["cuda:0" if count else table.DEFAULT])


def require_fit(
    driver: Driver, devices: Sequence[Device], title: str, cuda: str | None, capabilities: str = ""
) -> None:
    """Refuse a toolchain that the real ones among these devices cannot run.

    `cuda` and `capabilities` are what it was built for, as far as that is known.
    """
    for device in (each for each in devices if isinstance(each, RealDevice)):
        gpu = driver.capabilities[device.index]
        if cause := _cause(driver, gpu, cuda, capabilities):
            fitting = [
                recipe.name
                for recipe in recipes.load().values()
                if recipe.capabilities and not _cause(driver, gpu, recipe.cuda, recipe.capabilities)
            ]
            name = recipes.DEFAULT if recipes.DEFAULT in fitting else next(reversed(fitting), None)
            other = f" --toolchain {name} fits, and" if name else " But"
            raise UsageError(
                f"{title} cannot use the GPU {device.name}: {cause}.{other} {USE_VIRTUAL}"
            )


def _cause(driver: Driver, gpu: tuple[int, int], cuda: str | None, capabilities: str) -> str | None:
    if cuda and driver.cuda[0] < _version(cuda)[0]:  # it runs every release of its major version
        return (
            "the driver is too old, and needs an update. It supports CUDA up to "
            f"{driver.cuda[0]}.{driver.cuda[1]}, and the toolchain needs {cuda}"
        )
    if capabilities and not any(_runs_on(each, gpu) for each in capabilities.split()):
        return (
            f"it has compute capability {gpu[0]}.{gpu[1]}, and this torch was built for "
            f"{', '.join(capabilities.split())}"
        )
    return None


def _runs_on(built_for: str, gpu: tuple[int, int]) -> bool:
    """Whether code for a capability runs on a GPU. Only PTX carries over to a later major one."""
    version = _version(built_for)
    return version <= gpu and (version[0] == gpu[0] or built_for.upper().endswith("+PTX"))


def _version(text: str) -> tuple[int, int]:
    major, minor, *_ = [*map(int, re.findall(r"\d+", text)), 0, 0]
    return major, minor
