"""What a user asks to have run, checked as far as can be without a worker."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from fusionlab.runner import targets
from fusionlab.runner.selection import Selection
from fusionlab.toolchains.install import Installer


@dataclass(frozen=True)
class Request:
    paths: tuple[Path, ...]
    selection: Selection
    gpus: tuple[str, ...]
    python: str | None
    timeout: float
    packages: tuple[str, ...] = ()

    def targets(self, installer: Installer) -> AbstractContextManager[list[targets.Target]]:
        return targets.opened(self.gpus, self.python, self.packages, self.timeout, installer)
