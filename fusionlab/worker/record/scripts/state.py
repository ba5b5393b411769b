"""What all parts of one script's run share, and its notes on what stopped or was not watched."""

import multiprocessing.process
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from fusionlab.jobs import RunScript
from fusionlab.results.answers import FailedAssertion, Failure, ScriptNote
from fusionlab.worker import failures
from fusionlab.worker.compat import proxies
from fusionlab.worker.record import user_file
from fusionlab.worker.record.scripts.call_log import CallLog

_STARTS_COMMAND = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn"}  # audit events
_NVFUSERS_VALIDATION = "Validation error"
_MAY_RUN_PYTHON = re.compile(r"python[\d.]*['\s]|\.(py|sh)\b|torchrun|mpirun|mpiexec|srun|pytest")


class FusionFailed(Exception):
    """The script cannot go on after a fusion that failed, whose own result says why."""


def is_reported(error: BaseException) -> bool:
    """Whether this error is the result of some variant already."""
    return isinstance(error, FusionFailed) or hasattr(error, "fusionlab_reported")


@dataclass(frozen=True)
class RunningTest:
    name: str
    params: dict[str, Any]
    expects_error: bool
    is_picked: bool  # `-k` names it as pytest does


@dataclass(frozen=True)
class Stop:
    """Why some of the user's code ended early."""

    failure: Failure
    is_scripts_fault: bool
    is_assertion: bool = False


@dataclass
class ScriptState:
    job: RunScript
    log: CallLog
    definitions: list[Any] = field(default_factory=list)  # the finished ones
    compiled: dict[int, Any] = field(default_factory=dict)  # the real `fd` that began with a fusion
    test: RunningTest | None = None
    uncalled: list[str] = field(default_factory=list)  # functions that need arguments
    unpicked: list[str] = field(default_factory=list)  # the tests that `-k` left out
    failed_at_once: set[int] = field(default_factory=set)  # the fusions whose first call failed
    last_fusion: int | None = None  # that the script, or the running test, has executed
    assertions: list[FailedAssertion] = field(default_factory=list)
    _told: set[ScriptNote] = field(default_factory=set)

    def tell(
        self, text: str, line: int | None = None, rest: str = ".", is_failure: bool = False
    ) -> None:
        """Send a note, once. It reads: the file's name, `text`, the line, and `rest`."""
        if (note := ScriptNote(text, is_failure, line, rest)) not in self._told:
            self._told.add(note)
            self.log.send(note)

    def note_assertion(self, stop: Stop) -> None:
        if stop.is_assertion and self.last_fusion is not None:
            self.assertions.append(FailedAssertion(self.last_fusion, stop.failure.line))

    def tell_stop(self, name: str, stop: Stop) -> None:
        """Send a note on a test or a function that ended early."""
        self.note_assertion(stop)
        cause = stop.failure.message.partition("\n")[0].replace("`", "'")
        what, line = "failed" if stop.is_scripts_fault else "stopped", stop.failure.line
        self.tell(f"ran `{name}`, which {what}", line, f": `{cause}`.", stop.is_scripts_fault)


def attempt(code: Callable[[], Any]) -> Stop | None:
    """Run some of the user's code, and return why it stopped early, if it did."""
    try:
        code()
    except BaseException as error:
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        return None if is_clean_exit else stop_for(error)
    return None


def stop_for(error: BaseException) -> Stop:
    proxies.refused -= {each for each in proxies.refused if each in str(error)}  # it is told here
    failure = failures.describe(error, user_file.path)
    if is_reported(error):
        return Stop(replace(failure, message="the fusion there failed", details=None), False)
    is_assertion = isinstance(error, AssertionError) or _NVFUSERS_VALIDATION in str(error)
    return Stop(failure, True, is_assertion)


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
        if not (line := user_file.current_line()):  # a plugin of pytest's has started it
            return
        self.has_child = True
        self._script.tell(
            "starts a child process",
            line,
            ", which fusionlab cannot watch, so its fusions are missing. "
            "Call its code in the script's own process.",
        )

    def _on_executor_cache(self) -> None:
        rest = ", whose calls fusionlab cannot watch. Use `fd.execute`."
        self._script.tell("makes a `FusionExecutorCache`", user_file.current_line(), rest)


def _after(notice: Callable[[], None], function: Callable[..., Any]) -> Callable[..., Any]:
    def noticed(*args: Any, **kwargs: Any) -> Any:
        notice()
        return function(*args, **kwargs)

    return noticed
