"""The calls with which a script executes a fusion under its own schedule."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from fusionlab.ir.program import Program
from fusionlab.ir.schedule import Schedule
from fusionlab.worker.compat.proxies import Ignored
from fusionlab.worker.nvfuser.loading import load_frontend, old_version
from fusionlab.worker.record.inputs import layouts
from fusionlab.worker.record.recorder import Recorder
from fusionlab.worker.record.schedules import log
from fusionlab.worker.record.schedules.scheduling import OldScheduling, Scheduling


@dataclass(frozen=True)
class ManualCall:
    scheduling: Scheduling
    step: log.Step
    run: Callable[..., Any]

    @staticmethod
    def of_method(scheduling: Scheduling, method: str, *args: Any) -> "ManualCall":
        """Return a call of one of the real definition's methods."""
        function = getattr(scheduling.definition.fd, method, None)
        function = scheduling.lacking(method)() if function is None else function
        step = scheduling.call_of(method, *args)
        return ManualCall(scheduling, step, lambda **options: function(*args, **options))

    def schedule(self, program: Program, inputs: list[Any]) -> Schedule | None:
        return self.scheduling.schedule(self.step, program, inputs)

    def execute(self, profile: bool) -> tuple[Any, Any]:
        """Return the outputs, and nvFuser's profile if that is asked for."""
        if not profile:
            return self.run(), None
        if old_version():
            return self.run(profile=True), self.scheduling.definition.fd.profile()
        with load_frontend().module.PythonProfiler(auto_scheduled=False) as profiler:
            outputs = self.run()
        return outputs, profiler.profile


class OldSteps(Recorder):
    """The old module's methods that define and schedule step by step. Its `execute` calls them."""

    _old_schedules: dict[Hashable, OldScheduling]  # by the layouts of their inputs

    def __enter__(self) -> Any:
        self._old_schedules = {}
        return super().__enter__()

    def _setup_definition(self) -> Any:
        return self.__enter__()

    def _finalize_definition(self) -> None:
        self.__exit__(None, None, None)

    def _exist_schedule(self, inputs: Any) -> bool:
        return layouts(inputs) in self._old_schedules

    def _setup_schedule(self, inputs: Any, overwrite_existing_schedule: bool = False) -> None:
        self._own_scheduling = self._scheduling
        self._scheduling = OldScheduling(self, self._program(inputs), list(inputs))

    def _finalize_schedule(self, inputs: Any) -> None:
        scheduling, self._scheduling = self._scheduling, self._own_scheduling
        assert isinstance(scheduling, OldScheduling)
        scheduling.finish()
        self._old_schedules[layouts(inputs)] = scheduling

    def _users_method(self, name: str) -> Any:
        """Return a method that the user's class or object has, if any."""
        method = vars(self).get(name) or getattr(type(self), name, None)
        return getattr(self, name) if callable(method) else None

    def _hand_schedule_for(self, inputs: list[Any]) -> ManualCall | None:
        """Return the call that `execute` makes if the user has scheduled the fusion."""
        if (method := self._users_method("schedule")) and not self._exist_schedule(inputs):
            self._setup_schedule(inputs)
            try:
                method()
            except Exception:
                if not self._scheduling.why_ignored:  # else it has met a stand-in
                    self._finalize_schedule(inputs)
                    del self._old_schedules[layouts(inputs)]
                    raise
            self._finalize_schedule(inputs)
        if old := vars(self).get("_old_schedules", {}).get(layouts(inputs)):
            name, more = old.call()
            return ManualCall.of_method(old, name, inputs, *more)
        if self._scheduling.is_changed:  # nvFuser schedules what the user has begun
            return ManualCall.of_method(self._scheduling, "execute", inputs)
        return None


class KernelExecutor:
    """nvFuser's executor of one kernel, which tells the definition what it compiles and runs."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        real = getattr(load_frontend().module, "KernelExecutor", None)
        self._real = real(*args, **kwargs) if real else Ignored("KernelExecutor")
        self._scheduling: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def compile(self, fusion: Any, args: Any = (), *more: Any, **options: Any) -> None:
        self._scheduling = fusion._subject if old_version() else log.subject_of(fusion)
        try:
            self._real.compile(fusion, args, *more, **options)
        except RuntimeError as error:
            if self._scheduling and args:
                self._scheduling.recorder._report_schedule_error(error, list(args))
            raise

    def run(self, args: Any, *more: Any, **options: Any) -> Any:
        def run() -> Any:
            return self._real.run(args, *more, **options)

        if self._scheduling is None:
            return run()
        step = log.describe("{}.run", [self._real], (args, *more), options)
        call = ManualCall(self._scheduling, step, run)
        return self._scheduling.recorder._execute(list(args), {}, False, lambda inputs: call)
