"""What a Python's torch and nvFuser were built for, read from their files: a mismatch may crash."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from fusionlab.toolchains.probe import Interpreter


@dataclass(frozen=True)
class Builds:
    torch: str | None
    torch_cuda: str | None  # such as "12.8"; None for a build without CUDA
    nvfuser_cuda: str | None  # None if it is not from a wheel
    nvfuser_torch: str | None

    def fault(self) -> str | None:
        """What keeps the two from working together, with the remedy."""
        if self.torch and not self.torch_cuda:
            return f"its torch {self.torch} is built without CUDA. Install a CUDA build of it."
        ours, theirs = (
            (cuda or "").partition(".")[0] for cuda in (self.torch_cuda, self.nvfuser_cuda)
        )
        if ours and theirs and ours != theirs:
            cuda = (self.torch_cuda or "").replace(".", "")
            wheel = f"nvfuser-cu{cuda}-torch{self._series(self.torch)}"
            return (
                f"its torch is built for CUDA {self.torch_cuda} and its nvFuser for CUDA "
                f"{self.nvfuser_cuda}. Install {wheel} in that one's place, or use --toolchain."
            )
        return None

    def doubt(self) -> str | None:
        if (
            self.torch
            and self.nvfuser_torch
            and self._series(self.torch) != self._series(self.nvfuser_torch)
        ):
            return f"its nvFuser is for torch {self.nvfuser_torch}, and may not load."
        return None

    @staticmethod
    def _series(version: str | None) -> str:
        return "".join((version or "").split(".")[:2])


def of(interpreter: Interpreter) -> Builds:
    torch = _first_text(interpreter.path, "torch/version.py")
    version, cuda = (
        re.search(rf"^{key}\b.*= ['\"](.*)['\"]", torch, re.M) for key in ("__version__", "cuda")
    )
    names = [found.name for folder in interpreter.path for found in folder.glob("nvfuser_cu*-info")]
    wheel = re.match(r"nvfuser_cu(\d+)(\d)_torch(\d)(\d+)", names[0]) if names else None
    return Builds(
        version[1] if version else None,
        cuda[1] if cuda else None,
        f"{wheel[1]}.{wheel[2]}" if wheel else None,
        f"{wheel[3]}.{wheel[4]}" if wheel else None,
    )


def _first_text(folders: tuple[Path, ...], name: str) -> str:
    for folder in folders:
        with contextlib.suppress(OSError, UnicodeError):
            return (folder / name).read_text()
    return ""
