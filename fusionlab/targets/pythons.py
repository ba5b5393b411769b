"""Finding out quickly what a Python has, and what that was built for, without importing torch."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from fusionlab.errors import UsageError

_PROBE_CODE = """
import importlib.util, json, sys
del sys.path[0]
has = lambda name: importlib.util.find_spec(name) is not None
nvfuser = has("nvfuser_direct") or has("nvfuser")
print(json.dumps([sys.version_info[:2], sys.path, has("torch"), nvfuser]))
"""
_TIMEOUT_SECONDS = 60
SLIM_MARKER = "fusionlab-installed-slim"  # a file at the top of a slim toolchain


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: tuple[int, int]
    path: tuple[Path, ...]
    has_torch: bool
    has_nvfuser: bool

    @property
    def slim_site(self) -> Path | None:
        """Its site-packages, if it is a slim toolchain."""
        sites = (folder for folder in self.path if folder.name == "site-packages")
        return next((site for site in sites if (site / "../../.." / SLIM_MARKER).exists()), None)

    def header_folders(self) -> list[Path]:
        """Return where CUDA's headers may be: in NVIDIA's wheels, or else in a toolkit."""
        nvcc = shutil.which("nvcc")
        toolkits = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
        toolkits += [nvcc and str(Path(nvcc).parents[1]), "/usr/local/cuda", "/usr"]
        subfolders = ["include", "extras/CUPTI/include"]
        subfolders += [f"targets/{cpu}-linux/include" for cpu in ("x86_64", "sbsa", "aarch64")]
        own = [Path(root, part) for root in toolkits if root for part in subfolders]
        return self._wheels_headers() + own

    def cub_folders(self) -> list[Path]:
        """Return its own folders of the headers that a scan or a sort needs, if it has them all."""
        folders = [each / part for each in self._wheels_headers() for part in ("", "cccl")]
        wanted = [each for each in folders if (each / "cub").exists()]
        return wanted and wanted + [each for each in folders if (each / "cuda_fp16.h").exists()]

    def _wheels_headers(self) -> list[Path]:
        return [found for each in self.path for found in sorted(each.glob("nvidia/*/include"))]


def probe(executable: str) -> Interpreter | None:
    """Describe a Python, or return None if it does not start."""
    try:
        version, path, has_torch, has_nvfuser = json.loads(
            last_printed_line(executable, _PROBE_CODE) or ""
        )
    except (ValueError, TypeError):
        return None
    return Interpreter(executable, tuple(version), tuple(map(Path, path)), has_torch, has_nvfuser)


def require(executable: str) -> Interpreter:
    """Describe the Python that a user named, or say why it cannot be a toolchain."""
    found = probe(executable)
    if found is None:
        raise UsageError(f"--python {executable}: it cannot be started as a Python")
    if found.version < (3, 10):
        raise UsageError(f"--python {executable}: fusionlab needs Python 3.10 or later")
    if not (found.has_torch and found.has_nvfuser):
        missing = "nvFuser" if found.has_torch else "torch"
        raise UsageError(
            f"--python {executable}: it has no {missing}. Install that there, "
            "or leave the option out and fusionlab installs a toolchain of its own."
        )
    return found


def last_printed_line(executable: str, code: str) -> str | None:
    try:
        done = subprocess.run(
            [executable, "-c", code],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip().rpartition("\n")[2]


@dataclass(frozen=True)
class Builds:
    torch: str | None
    torch_cuda: str | None  # such as "12.8"; None for a build without CUDA
    nvfuser_cuda: str | None  # None if it is not from a wheel
    nvfuser_torch: str | None  # None for a nightly wheel too, whose name has no torch

    def problem(self) -> str | None:
        """Return what keeps the two from working together, with the remedy."""
        if self.torch and not self.torch_cuda:
            return f"its torch {self.torch} is built without CUDA. Install a CUDA build of it."
        if not (self.torch_cuda and self.nvfuser_cuda):
            return None
        if Version(self.torch_cuda).major == Version(self.nvfuser_cuda).major:
            return None
        wheel = f"nvfuser-cu{self.torch_cuda.replace('.', '')}"
        if self.nvfuser_torch:
            wheel += f"-torch{_series(self.torch or '')}"
        return (
            f"its torch is built for CUDA {self.torch_cuda} and its nvFuser for CUDA "
            f"{self.nvfuser_cuda}. Install {wheel} instead, or use --toolchain."
        )

    def warning(self) -> str | None:
        """Return a mismatch that may be harmless."""
        if self.torch and self.nvfuser_torch and _series(self.torch) != _series(self.nvfuser_torch):
            return f"its nvFuser is for torch {self.nvfuser_torch}, and may not load."
        return None


def read_builds(interpreter: Interpreter) -> Builds:
    """Read the versions from the packages' files, without importing them."""
    torch = _first_text(interpreter.path, "torch/version.py")
    version, cuda = (
        re.search(rf"^{key}\b.*= ['\"](.*)['\"]", torch, re.M) for key in ("__version__", "cuda")
    )
    names = [found.name for folder in interpreter.path for found in folder.glob("nvfuser_cu*-info")]
    wheel = re.match(r"nvfuser_cu(\d+)(\d)(?:_torch(\d)(\d+))?", names[0]) if names else None
    return Builds(
        version[1] if version else None,
        cuda[1] if cuda else None,
        f"{wheel[1]}.{wheel[2]}" if wheel else None,
        f"{wheel[3]}.{wheel[4]}" if wheel and wheel[3] else None,
    )


def _first_text(folders: tuple[Path, ...], name: str) -> str:
    for folder in folders:
        with contextlib.suppress(OSError, UnicodeError):
            return (folder / name).read_text()
    return ""


def _series(version: str) -> str:
    """Return a version as wheel names spell it: "210" for 2.10.0."""
    return "".join(version.split(".")[:2])
