"""Noticing where a script runs fusions that the recorder cannot see."""

import multiprocessing.process
import re
import sys
from collections.abc import Callable
from typing import Any

from fusionlab.worker.record import user_file
from fusionlab.worker.record.scripts.state import ScriptState

_STARTS_COMMAND = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn"}  # audit events
_MAY_RUN_PYTHON = re.compile(r"python[\d.]*['\s]|\.(py|sh)\b|torchrun|mpirun|mpiexec|srun|pytest")


class Unseen:
    """Tells of child processes, and of executions that bypass `fd.execute`."""

    def __init__(self, script: ScriptState) -> None:
        self.has_child = False
        self._script = script

    def watch(self) -> None:
        sys.addaudithook(self._on_audit_event)
        process = multiprocessing.process.BaseProcess  # its "spawn" raises no audit event
        process.start = _after(self._on_child, process.start)  # type: ignore[method-assign]
        module = vars(sys.modules["nvfuser_direct"])
        if real := module.get("FusionExecutorCache"):
            module["FusionExecutorCache"] = _after(self._on_executor_cache, real)

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.fork" or (
            event in _STARTS_COMMAND and _MAY_RUN_PYTHON.search(str(arguments[:2]))
        ):
            self._on_child()

    def _on_child(self) -> None:
        self.has_child = True
        self._script.tell(
            f"starts a child process{_at_line()}, which ran unseen: any fusion there is missing. "
            "Call its code in the script's own process"
        )

    def _on_executor_cache(self) -> None:
        self._script.tell(
            f"makes a `FusionExecutorCache`{_at_line()}, whose calls ran unseen. Use `fd.execute`"
        )


def _after(notice: Callable[[], None], function: Callable[..., Any]) -> Callable[..., Any]:
    def noticed(*args: Any, **kwargs: Any) -> Any:
        notice()
        return function(*args, **kwargs)

    return noticed


def _at_line() -> str:
    line = user_file.current_line()
    return f" at line {line}" if line else ""
