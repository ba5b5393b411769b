"""What a user asks to have run, checked as far as can be without a worker."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from fusionlab.runner import targets
from fusionlab.runner.selection import Selection, split
from fusionlab.toolchains.install import Installer


@dataclass(frozen=True)
class Request:
    paths: tuple[Path, ...]
    selection: Selection
    gpus: tuple[str, ...]
    python: str | None
    timeout: float

    @staticmethod
    def parse(
        paths: Sequence[Path],
        dtype: Sequence[str] | None,
        params: Sequence[str] | None,
        keyword: str | None,
        gpus: Sequence[str] | None,
        python: str | None,
        timeout: float,
    ) -> "Request":
        selection = Selection.parse(dtype or (), params or (), keyword)
        return Request(tuple(paths), selection, tuple(split(gpus or ())), python, timeout)

    def targets(self, installer: Installer) -> AbstractContextManager[list[targets.Target]]:
        return targets.opened(self.gpus, self.python, self.timeout, installer)
