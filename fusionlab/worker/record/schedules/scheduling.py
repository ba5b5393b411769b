"""One fusion as a user schedules it: what their code gets to do so, and the schedule it makes."""

import contextlib
import re
from dataclasses import replace
from typing import Any

from fusionlab.ir.program import Program
from fusionlab.ir.schedule import NOT_APPLIED, Schedule
from fusionlab.worker.compat.old_sched import OldSched
from fusionlab.worker.compat.proxies import Ignored, Proxy, Tensor
from fusionlab.worker.nvfuser import scheduled
from fusionlab.worker.nvfuser.frontend import Definition
from fusionlab.worker.nvfuser.loading import (
    LAST_WITH_OLD_MODULE,
    WITH_DIRECT_MODULE,
    load_frontend,
    old_version,
)
from fusionlab.worker.record.inputs import describe as describe_inputs
from fusionlab.worker.record.inputs import layouts
from fusionlab.worker.record.schedules import log

_NAMES_IN_IR = re.compile(r"(?<=[A-Za-z])\d+")
_DYNAMIC_AXIS = re.compile(r"\?S\d+")
_COMPILED_BEFORE = (
    "nvFuser keeps the kernel of a definition's first `manual_execute`, whatever steps follow. "
    "Define the fusion again for each schedule"
)
_FIRST_TO_RETURN_HAND_OUTPUTS = [0, 2, 1]
_RUNS_BOTH = (
    "before 0.2.1, nvFuser runs its automatic schedule too, and returns that one's outputs. "
    f"`--toolchain {LAST_WITH_OLD_MODULE}` runs yours alone"
)
_NOT_REPLAYED = (
    "its steps give another kernel when they follow the last op, where fusionlab runs them"
)


class Scheduling:
    """A real definition, with the steps that a user's code has taken on it."""

    def __init__(self, recorder: Any, definition: Definition) -> None:
        self.recorder, self.definition = recorder, definition
        self._proxies: list[Proxy] = recorder._recorded.proxies
        self.changes: list[log.Step] = []
        self.is_used = False
        self.why_ignored: str | None = None  # why its schedule is not applied
        self._inputs: list[Any] | None = None  # the first that a step was given
        self._verified: dict[Schedule, bool] = {}
        self._named = 0
        self._first_steps: tuple[str, ...] | None = None  # that `manual_execute` has compiled

    @property
    def is_changed(self) -> bool:
        return bool(self.changes or self.why_ignored)

    @property
    def note(self) -> str:
        return f"{NOT_APPLIED}: {self.why_ignored}."

    def real(self, value: int) -> Any:
        """Return one of the program's values, for a call that may schedule."""
        self._name_values()
        return self.definition.values[value]

    def fusion(self) -> Any:
        if old_version():
            return self.lacking("fusion")
        self._name_values()
        fusion = self.definition.fd.fusion
        return fusion if log.subject_of(fusion) is self else log.name(fusion, "fd.fusion", self)

    def sched(self) -> Any:
        self.is_used = True
        return self.lacking("sched") if old_version() else self.definition.fd.sched

    def lacking(self, name: str) -> Ignored:
        """Return a stand-in for something that only the other spelling of the API has."""
        has = WITH_DIRECT_MODULE if old_version() else LAST_WITH_OLD_MODULE
        why = f"nvFuser {load_frontend().version} cannot run `{name}`. `--toolchain {has}` can"

        def ignore() -> None:
            self.why_ignored = self.why_ignored or why

        return Ignored(name, self, ignore)

    def on_inputs(self, inputs: list[Any]) -> None:
        self._inputs = self._inputs or inputs

    def proxy_of(self, real: Any) -> Any:
        step = log.state.known.get(id(real))
        is_value = step and step[0].is_name and re.fullmatch(r"[ts]\d+", step[0].code)
        return self._proxies[int(step[0].code[1:])] if step and is_value else None

    def chosen_parameters(self) -> list[Any]:
        """Return the scheduler's parameters that were made last, if any. A launch needs them."""
        kind = getattr(load_frontend().module, "HeuristicParams", ())
        made = log.state.known.values()
        return [real for step, real in made if step.subject is self and isinstance(real, kind)][-1:]

    def call_of(self, method: str, *args: Any, **kwargs: Any) -> log.Step:
        """Return the step in which a method of `fd` executes the fusion."""
        return log.describe(f"fd.{method}", [], args, kwargs)

    def schedule(self, call: log.Step, program: Program, inputs: list[Any]) -> Schedule | None:
        """Return the schedule so far, or None if it cannot be applied. `why_ignored` then tells."""
        if self.why_ignored:
            return None
        try:
            schedule = Schedule(*log.statements(self, call))
        except log.Unrecordable as why:
            self.why_ignored = str(why)
            return None
        if schedule.call.startswith("fd.manual_execute"):
            self._first_steps = schedule.steps if self._first_steps is None else self._first_steps
            if schedule.steps != self._first_steps:
                self.why_ignored = _COMPILED_BEFORE
                return None
        if self._inputs and layouts(self._inputs) != layouts(inputs):
            schedule = replace(schedule, made_for=describe_inputs(self._inputs))
        if schedule not in self._verified:
            self._verified[schedule] = old_version() is not None or self._replays(
                schedule, program, inputs
            )
        if not self._verified[schedule]:
            self.why_ignored = _NOT_REPLAYED
        return None if self.why_ignored else schedule

    def _replays(self, schedule: Schedule, program: Program, inputs: list[Any]) -> bool:
        """Whether the statements give the same IR as the user's code, except for its names."""

        def printed(fd: Any) -> list[str]:
            return sorted(_NAMES_IN_IR.sub("", fd.fusion.print_math()).splitlines())

        steps = tuple(each for each in schedule.steps if ".compile(" not in each)
        with log.paused(), contextlib.suppress(RuntimeError, StopIteration):
            replayed = scheduled.apply(replace(schedule, steps=steps), program, inputs)["fd"]
            return printed(replayed) == printed(self.definition.fd)
        return False

    def _name_values(self) -> None:
        self.is_used = True
        for proxy in self._proxies[self._named :]:
            prefix = "t" if isinstance(proxy, Tensor) else "s"
            real = self.definition.values[proxy._id]
            if log.subject_of(real) is not self:  # an op may return its operand
                log.name(real, f"{prefix}{proxy._id}", self)
        self._named = len(self._proxies)


class OldScheduling(Scheduling):
    """A schedule in the old module's spelling. It is for one set of inputs, and has its own IR."""

    def __init__(self, recorder: Any, program: Program, inputs: list[Any]) -> None:
        super().__init__(recorder, load_frontend().define(program))
        self._given, self._stack = inputs, contextlib.ExitStack()
        self._name_values()
        fd = self.definition.fd
        self._stack.enter_context(load_frontend().scheduling(fd))
        log.state.current = self
        version = old_version()
        if version and list(map(int, version.split("."))) < _FIRST_TO_RETURN_HAND_OUTPUTS:
            self.why_ignored = _RUNS_BOTH
        elif version:
            self._call_on_fd("_setup_schedule")
            self._sched = log.name(fd.sched, "fd.sched", self)
        else:
            self._sched = OldSched(self.fusion(), fd.sched, inputs, self.lacking)
            if _DYNAMIC_AXIS.search(fd.fusion.print_math()):
                self.lacking("schedule() on symbolic reshapes")()

    def sched(self) -> Any:
        return self.lacking("sched") if self.why_ignored else self._sched

    def finish(self) -> None:
        if old_version() and self.changes:  # the first of which set the schedule up
            self._call_on_fd("_finalize_schedule")
        self._stack.close()

    def call(self) -> tuple[str, tuple[Any, ...]]:
        """Return the real method that executes it, and its arguments after the inputs."""
        if old_version():
            return "execute", ()
        return "manual_execute", tuple(self.chosen_parameters())

    def _call_on_fd(self, method: str) -> None:
        function = getattr(self.definition.fd, method)
        # An equal definition would keep its first schedule.
        overwrites = "overwrite_existing_schedule" in function.__doc__
        options = {"overwrite_existing_schedule": True} if overwrites else {}
        function(self._given, **options)
        step = self.call_of(method, self._given, **options)
        step.is_change = True
        self.changes.append(step)
