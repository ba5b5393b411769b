"""The `FusionDefinition` that scripts get, with the methods of every version of the API."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch

from fusionlab.errors import FusionError
from fusionlab.ir.program import Program
from fusionlab.ir.schedule import Schedule
from fusionlab.results.answers import ScriptFusion
from fusionlab.results.merged import Module
from fusionlab.results.result import variant_label
from fusionlab.worker import failures
from fusionlab.worker.compat.proxies import require_one_gpu_api
from fusionlab.worker.compat.shims import FusionCache, OldFusion
from fusionlab.worker.execution import lazy
from fusionlab.worker.gpu import device
from fusionlab.worker.gpu.tensors import torch_dtype
from fusionlab.worker.nvfuser.loading import load_frontend, old_version
from fusionlab.worker.nvfuser.replay import infer_types
from fusionlab.worker.record import saving, user_file
from fusionlab.worker.record.inputs import describe as describe_inputs
from fusionlab.worker.record.inputs import require_one_gpu
from fusionlab.worker.record.naming import Name, Naming
from fusionlab.worker.record.schedules import log
from fusionlab.worker.record.schedules.scheduling import OldScheduling
from fusionlab.worker.record.scripts.call_log import History, call_key
from fusionlab.worker.record.scripts.manual import ManualCall, OldSteps
from fusionlab.worker.record.scripts.state import FusionFailed, ScriptState, is_reported

_UNUSED_SIZES = "`--input` was not used: it is for definitions that are never executed."


@dataclass
class _Cache:
    """A real definition that is executed, and the calls that it has had."""

    key: str
    fd: Any
    history: History = field(default_factory=History)


class FusionDefinition(OldSteps):
    _script_state: ClassVar[ScriptState]  # set before the script runs
    _fusionlab_naming = Naming()
    _fusionlab_cache: _Cache | None = None
    _shares_cache = False  # with every equal definition
    _is_executed = False
    _ends_on_execute = False  # it was opened for a function's body, which has no `with`
    _profile: Any = None

    def __init__(self, fusion: Any = None, *args: Any, **kwargs: Any) -> None:
        if isinstance(fusion, OldFusion):
            fusion.definition = self
        elif type(fusion) is int and 0 <= fusion < len(self._script_state.definitions):  # an `id()`
            same = self._script_state.definitions[fusion]
            self._recorded, self._fusionlab_naming = same._recorded, same._fusionlab_naming
            self._fusionlab_cache, self._scheduling = same._cache(), same._scheduling
            same._is_executed = True

    def __enter__(self) -> "FusionDefinition":
        super().__enter__()
        self._fusionlab_naming = Naming(self._fusionlab_name)
        self._fusionlab_cache = None
        return self

    def __exit__(self, *exception: Any) -> None:
        if not self._is_open:
            return
        try:
            super().__exit__(*exception)
        except RuntimeError as error:  # the old module checks a definition only as it ends
            self._report_definition_error(error)
            raise
        raised = exception[1]
        if raised is None or self._scheduling.why_ignored:  # then its ops can still be reported
            self._script_state.definitions.append(self)
        elif isinstance(raised, RuntimeError) and self._recorded.ops and not is_reported(raised):
            self._report_definition_error(raised)

    def execute(self, inputs: Any, *args: Any, profile: bool = False, **options: Any) -> Any:
        """Report the fusion, then execute it. If it fails, the script goes on until it reads."""
        self._finish_definition()
        inputs = _flatten_vectors(inputs)
        if options.get("override_user_schedule"):
            return self._execute(inputs, options, profile)
        return self._execute(inputs, options, profile, self._hand_schedule_for)

    def validate(self, inputs: Any, reference_outputs: Any = None, *_: Any, **options: Any) -> Any:
        """Execute, and let nvFuser validate the outputs."""
        outputs = self.execute(inputs, **options)
        return self._validate(outputs, reference_outputs, inputs)

    def manual_execute(self, inputs: Any, heuristic_params: Any = None) -> Any:
        self._finish_definition()
        more = [] if heuristic_params is None else [heuristic_params]
        call = ManualCall.of_method(self._scheduling, "manual_execute", inputs, *more)
        return self._execute(list(inputs), {}, False, lambda inputs: call)

    def manual_validate(self, inputs: Any, reference_outputs: Any = None) -> Any:
        return self._validate(self.manual_execute(inputs), reference_outputs, inputs)

    def profile(self) -> Any:
        if self._profile is None:
            raise ValueError(
                "profile() needs execute(profile=True), and an nvFuser with a profiler"
            )
        return self._profile

    def debug_output(self) -> str:
        return ""

    def id(self) -> int | None:
        definitions = self._script_state.definitions
        return definitions.index(self) if self in definitions else None

    def __getattr__(self, name: str) -> Any:
        """Pass queries, such as for the IR or the CUDA, on to the real definition."""
        recorded = vars(self).get("_recorded")
        real = self._fusionlab_cache.fd if self._fusionlab_cache else recorded and recorded.real.fd
        if name == "ke" and recorded:  # the executor of its hand schedule
            real = recorded.real.fd
        if name in ("sched", "fusion"):
            return super().__getattr__(name)
        if recorded and not name.startswith(("_", "define_")) and hasattr(real, name):
            return getattr(real, name)
        if re.fullmatch(r"(last_)?(cuda_code|scheduled_fusion_ir|fusion_ir)(_for)?", name):
            return lambda *args, **kwargs: "(see fusionlab's report)"
        return super().__getattr__(name)

    def __repr__(self) -> str:
        return repr(self._recorded.real.fd) if "_recorded" in vars(self) else "FusionDefinition()"

    @property
    def _fusionlab_name(self) -> Name:
        return self._fusionlab_naming.name

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_open:
            subclass = None if type(self).__module__ == __name__ else type(self).__name__
            self._fusionlab_naming.count(name, self, subclass, user_file.path)
        return super()._call(name, *args, **kwargs)

    def _finish_definition(self) -> None:
        """End a function's body, or run a subclass's `definition` method if nothing is defined."""
        if method := self._users_method("multidevice_schedule"):
            require_one_gpu_api("multidevice_schedule()", method.__code__.co_firstlineno)
        if self._ends_on_execute:
            self.__exit__(None, None, None)
        if "_recorded" not in vars(self):
            if not hasattr(type(self), "definition"):
                self._require_open()
            with self:
                self.definition()

    def _execute(
        self,
        inputs: list[Any],
        options: dict[str, Any],
        profile: bool,
        hand_schedule: Callable[[list[Any]], ManualCall | None] = lambda inputs: None,
    ) -> Any:
        self._is_executed = True
        require_one_gpu(inputs)
        try:
            program = self._program_of_call(inputs, options)
        except FusionError as mismatch:
            self._report_failure(mismatch)
            self._raise_if_expected(RuntimeError(str(mismatch)))
            return self._lost_outputs(inputs)
        notes = [_UNUSED_SIZES] if self._script_state.job.input_sizes else []
        try:
            manual = hand_schedule(inputs)
        except (RuntimeError, IndexError) as error:
            self._report_schedule_error(error, inputs)
            self._raise_if_expected(error)
            return self._lost_outputs(inputs, _updated(program, inputs))
        if manual and (schedule := manual.schedule(program, inputs)):
            number = self._report_manual_call(program, schedule, inputs)
            run = partial(self._execute_manual, manual, profile)
        else:
            if manual:
                notes.append(manual.scheduling.note)
            known = len(self._script_state.log.calls)
            number = self._report_call(program, notes, inputs)
            if manual and number < known:  # its variant has gone out already, without that note
                why, line = f": {manual.scheduling.why_ignored}.", user_file.current_line()
                self._script_state.tell("has a hand schedule that was not applied", line, why)
            run = partial(self._execute_automatic, number, program, inputs, profile)
        self._script_state.last_fusion = number
        if number not in self._script_state.job.skip:
            try:
                with self._script_state.log.executing(number):
                    return self._execute_real(number, run, _updated(program, inputs))
            except (RuntimeError, IndexError) as error:  # its own variant will say why
                self._tell_late_fault(number)
                self._raise_if_expected(error)
        return self._lost_outputs(inputs, _updated(program, inputs))

    def _validate(self, outputs: Any, reference_outputs: Any, inputs: Any) -> Any:
        real = self._recorded.real.fd
        if hasattr(real, "_validate") and real.fusion is not None:
            real._validate(real.fusion, outputs, reference_outputs, inputs)
        else:
            self._script_state.tell(
                "calls `validate`, which executed the fusion but compared no values"
            )
        return outputs

    def _cache(self) -> _Cache:
        """Return this definition's cache, which in the old API is that of all equal ones."""
        if self._fusionlab_cache is None:
            program = self._program_without_inputs()
            cache = _Cache(self._definition_key(), self._recorded.real.fd)
            if self._shares_cache or old_version() or "fec" in vars(self):
                cache = FusionCache.shared.setdefault((cache.key, call_key(program)), cache)
            self._fusionlab_cache = cache
        return self._fusionlab_cache

    def _report_call(
        self,
        program: Program,
        notes: Sequence[str],
        given: Sequence[Any] | None = None,
        module: Module | None = None,
    ) -> int:
        """Count a call of this program on the given inputs, and return the number of its fusion.

        With a merged module, that ran in nvFuser's place.
        """
        if self._scheduling.is_changed and not self._is_executed:
            notes = [*notes, "This is nvFuser's automatic schedule, and not the script's own."]
        describe = partial(self._describe, program, notes, given, module=module)
        history = History() if module else self._cache().history
        return self._script_state.log.count(self._key(program, module), history, describe)

    def _report_manual_call(self, program: Program, schedule: Schedule, given: list[Any]) -> int:
        automatic = self._report_automatic(program, given)
        describe = partial(self._describe, program, [], given, schedule, beside=automatic)
        return self._script_state.log.count(self._key(program, schedule), History(), describe)

    def _report_automatic(self, program: Program, given: list[Any]) -> int:
        """Report what a hand schedule is set beside, which the script itself may never execute."""
        describe = partial(self._describe, program, [], given)
        return self._script_state.log.number(self._key(program), describe)

    def _report_schedule_error(self, error: Exception, given: list[Any]) -> None:
        self._is_executed = True
        self._report_failure(error, beside=self._report_automatic(self._program(given), given))
        error.fusionlab_reported = True  # type: ignore[attr-defined]

    def _key(self, program: Program, run_by: Module | Schedule | None = None) -> Hashable:
        return self._test_label(), self._cache().key, call_key(program), run_by

    def _describe(
        self,
        program: Program,
        notes: Sequence[str],
        given: Sequence[Any] | None,
        schedule: Schedule | None = None,
        **more: Any,
    ) -> ScriptFusion:
        recording = self._recording(program)
        recording = replace(recording, notes=(*recording.notes, *notes), schedule=schedule)
        if given is not None:
            recording = saving.save(recording, given, self._script_state.job.save_inputs_in)
        line = user_file.current_line() or self._fusionlab_name.line
        return self._named(ScriptFusion(self._fusionlab_name.text, line, recording, **more))

    def _named(self, fusion: ScriptFusion) -> ScriptFusion:
        """Name a fusion after the running test, if there is one."""
        test = self._script_state.test
        if test is None:
            return fusion
        return replace(fusion, name=test.name, params=test.params, is_picked=test.is_picked)

    def _test_label(self) -> str:
        test = self._script_state.test
        return variant_label(test.name, test.params) if test else ""

    def _tell_late_fault(self, number: int, why: str = "") -> None:
        """Tell of a failure on other values than the first call's, which its variant is run on."""
        script = self._script_state
        if script.log.calls[number] > 1 and number not in script.failed_at_once:
            cause = f", as {why}" if why else ""
            script.tell(
                "has a fusion",
                user_file.current_line(),
                f" that fails on the values of a later call{cause}. "
                "Only its first call of each shape is checked.",
                is_failure=True,
            )
        else:
            script.failed_at_once.add(number)

    def _raise_if_expected(self, error: Exception) -> None:
        if self._script_state.test and self._script_state.test.expects_error:
            label = self._test_label()
            self._script_state.tell(
                f"expects an error in `{label}`, so that failure may be intended"
            )
            error.fusionlab_reported = True  # type: ignore[attr-defined]
            raise error

    def _report_failure(self, error: BaseException, beside: int | None = None) -> None:
        failure = failures.describe(error, user_file.path)
        failure = replace(failure, line=failure.line or user_file.current_line())
        name = self._fusionlab_name.text or Path(user_file.path).stem
        fusion = ScriptFusion(name, self._fusionlab_name.line, failure=failure, beside=beside)
        key = (self._test_label(), repr(failure))
        self._script_state.log.count(key, History(), lambda: self._named(fusion))

    def _report_definition_error(self, error: RuntimeError) -> None:
        self._report_failure(error)
        error.fusionlab_reported = True  # type: ignore[attr-defined]

    def _execute_automatic(
        self, number: int, program: Program, inputs: list[Any], profile: bool
    ) -> Any:
        cache, frontend = self._cache(), load_frontend()
        if self._scheduling.changes and not old_version():  # its own IR is no longer as defined
            cache.fd = frontend.define(program).fd
        elif len(cache.history.numbers) == 1:  # a loop that defines it anew need not wait for NVRTC
            cache.fd = self._script_state.compiled.setdefault(number, cache.fd)
        if not profile:
            return frontend.execute(cache.fd, inputs, program)
        outputs, self._profile = frontend.execute_profiled(cache.fd, inputs)
        return outputs

    def _execute_manual(self, manual: ManualCall, profile: bool) -> Any:
        with log.paused():
            outputs, profiled = manual.execute(profile)
        self._profile = profiled or self._profile
        return outputs

    def _execute_real(self, number: int, run: Callable[[], Any], updated: list[Any]) -> Any:
        with lazy.updating(updated):
            outputs = run()
        if (session := lazy.current) and not device.abilities.has_budget:
            self._compute_later_call(number, session, session.buffers([outputs, updated]))
        return outputs

    def _compute_later_call(self, number: int, session: lazy.LazySession, made: list[Any]) -> None:
        """Under `--values`, look for faults in the calls that no check will run."""
        if self._script_state.log.calls[number] > 1:
            why = session.compute(made) or ""
            if lazy.HAS_FAULT in why:
                self._tell_late_fault(number, why)

    def _lost_outputs(self, inputs: list[Any], updated: Sequence[Any] = ()) -> list[Any]:
        """Return tensors like the outputs, so that a failed fusion does not hide the later ones."""
        line = user_file.current_line()
        if not lazy.current:
            self._script_state.tell("got zeros from the fusion that failed", line)
        try:
            program = replace(self._program_without_inputs(), inputs=describe_inputs(inputs))
            values = infer_types(program).values
            outputs = [
                torch.zeros(value.shape, dtype=torch_dtype(value.dtype or ""), device="cuda")
                for value in (values[each] for each in program.returned)
            ]
        except Exception as error:  # their shapes are not known
            raise FusionFailed from error
        lazy.lose([outputs, updated], f"the fusion{f' at line {line}' if line else ''} failed")
        return outputs


class OldFusionDefinition(FusionDefinition):
    """The definition of the module `nvfuser`, where equal ones share their compiled kernels."""

    _shares_cache = True

    def __getattr__(self, name: str) -> Any:
        if name == "sched" and not isinstance(vars(self).get("_scheduling"), OldScheduling):
            raise FusionError("in the module nvfuser, fd.sched works only within `schedule()`")
        return super().__getattr__(name)


def _updated(program: Program, inputs: Sequence[Any]) -> list[Any]:
    return [inputs[position] for position in program.updates.values()]


def _flatten_vectors(inputs: Sequence[Any]) -> list[Any]:
    """Replace each vector, which the old module took as one input, by its scalars."""
    flat: list[Any] = []
    for each in inputs:
        flat += each if isinstance(each, list | tuple) else [each]
    return flat
