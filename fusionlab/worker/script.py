"""Running a script, and streaming out each fusion before it is executed."""

import contextlib
import json
import re
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch

from fusionlab.model.codec import encode
from fusionlab.model.messages import Executed, Failure, Recording, ScriptEnd
from fusionlab.model.program import Program, ScalarInput, TensorInput
from fusionlab.worker import device, failures, frontend, inputs, one_gpu, shims, uncalled, userfile
from fusionlab.worker.failures import Refusal
from fusionlab.worker.proxies import refuse_schedule
from fusionlab.worker.recorder import Recorder, user_frame
from fusionlab.worker.replay import Replay
from fusionlab.worker.server import Send

_STALE = (
    "The script read device values before this fusion. A virtual GPU computes none, so its "
    "shapes, and the branches that led to it, may be wrong."
)
_UNUSED_SIZES = "`--input` was not used: it is for definitions that are never executed."
_WENT_ON = (None, False)


class _Reported(Exception):
    """The script cannot go on, and a variant's row already says why."""


@dataclass
class _Script:
    send: Send
    skip: Sequence[int]  # the fusions that crashed or hung when it was run before
    has_sizes: bool  # whether --input was given
    numbers: dict[str, int] = field(default_factory=dict)  # of the distinct fusions
    calls: list[int] = field(default_factory=list)
    defined: list["FusionDefinition"] = field(default_factory=list)

    def count(self, key: str, describe: Callable[[], Executed]) -> int:
        if key not in self.numbers:
            self.send("executed", encode(describe()))
            self.numbers[key] = len(self.calls)
            self.calls.append(0)
        self.calls[self.numbers[key]] += 1
        return self.numbers[key]


_script: _Script


class FusionDefinition(Recorder):
    """What scripts get by that name, in any version of the API."""

    _name = ""
    _is_named = False  # for good; until then it has the name of the place that it is defined in
    _line: int | None = None
    _profile: Any = None

    def __init__(self, fusion: Any = None, *args: Any, **kwargs: Any) -> None:
        if isinstance(fusion, shims.OldFusion):
            fusion.definition = self
        elif type(fusion) is int and 0 <= fusion < len(_script.defined):  # another one's id()
            same = _script.defined[fusion]
            self._noted, self._name, self._line = same._noted, same._name, same._line

    def __enter__(self) -> "FusionDefinition":
        super().__enter__()
        self._is_named = False
        return self

    def __exit__(self, *error: Any) -> None:
        try:
            super().__exit__(*error)
        except RuntimeError as late:  # the old module checks a definition only as it ends
            self._report_verdict(late)
            raise
        if error[1] is None:
            _script.defined.append(self)
        elif isinstance(error[1], RuntimeError) and self._noted.ops:
            self._report_verdict(error[1])

    def _report_verdict(self, error: RuntimeError) -> None:
        self._report(error)
        error.fusionlab_reported = True  # type: ignore[attr-defined]

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_named and self._is_open:
            self._name, self._line, self._is_named = _definer(self)
        return super()._call(name, *args, **kwargs)

    def execute(self, inputs: Any, *args: Any, profile: bool = False, **options: Any) -> Any:
        self._define_by_subclass()
        given = [item for each in inputs for item in _items(each)]  # a vector is its scalars
        one_gpu.require_one(given)
        try:
            program = self._program(given)
        except Refusal as mismatch:
            self._report(mismatch)
            return self._stand_ins(given, mismatch)
        enable, disable = (options.get(f"_{each}_options") or () for each in ("enable", "disable"))
        program = replace(
            program, enable=(*program.enable, *enable), disable=(*program.disable, *disable)
        )
        number = self._count(program, [_UNUSED_SIZES] * _script.has_sizes)
        if number not in _script.skip:
            with contextlib.suppress(RuntimeError), _executing(number):  # its own row will say why
                return self._run(program, given, profile)
        return self._stand_ins(given, _Reported())

    def validate(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Values are checked for the variant itself, where there is a GPU to compute them."""
        return self.execute(inputs)

    def manual_execute(self, *args: Any, **kwargs: Any) -> Any:
        refuse_schedule("manual_execute()")

    manual_validate = manual_execute

    def profile(self) -> Any:
        if self._profile is None:
            raise ValueError(
                "profile() needs execute(profile=True), and an nvFuser with a profiler"
            )
        return self._profile

    def debug_output(self) -> str:
        return ""

    def id(self) -> int | None:
        return _script.defined.index(self) if self in _script.defined else None

    def __getattr__(self, name: str) -> Any:
        """Queries, such as for the IR or the CUDA, are the real definition's to answer."""
        noted = vars(self).get("_noted")
        if noted and not name.startswith(("_", "define_")) and hasattr(noted.real.fd, name):
            return getattr(noted.real.fd, name)
        if re.fullmatch(r"(last_)?(cuda_code|scheduled_fusion_ir|fusion_ir)(_for)?", name):
            return lambda *args, **kwargs: "(see fusionlab's report)"
        return super().__getattr__(name)

    def __repr__(self) -> str:
        return repr(self._noted.real.fd) if "_noted" in vars(self) else "FusionDefinition()"

    def _define_by_subclass(self) -> None:
        for method in ("multidevice_schedule", "schedule"):
            if own := getattr(type(self), method, None):
                try:
                    refuse_schedule(f"{method}()")
                except Refusal as refusal:
                    refusal.line = own.__code__.co_firstlineno
                    raise
        if "_noted" not in vars(self):
            if not hasattr(type(self), "definition"):
                self._require_open()
            with self:
                self.definition()

    def _count(self, program: Program, notes: Sequence[str] = ()) -> int:
        def describe() -> Executed:
            recording = self._recording(program)
            stale = [_STALE] if device.reads() else []
            every = (*recording.notes, *notes, *stale)
            frame = user_frame()
            line = frame.f_lineno if frame else self._line
            return Executed(self._name, line, Recording(recording.program, every))

        return _script.count(_key(program), describe)

    def _report(self, error: BaseException) -> None:
        failure = failures.describe(error, userfile.running)
        frame = user_frame()
        failure = replace(failure, line=failure.line or (frame.f_lineno if frame else None))
        name = self._name or Path(userfile.running).stem
        _script.count(repr(failure), lambda: Executed(name, self._line, failure=failure))

    def _run(self, program: Program, given: list[Any], profile: bool) -> Any:
        real = frontend.load()
        if not profile:
            return real.execute(self._noted.real.fd, given, program)
        outputs, self._profile = real.execute_profiled(self._noted.real.fd, given)
        return outputs

    def _stand_ins(self, given: list[Any], error: Exception) -> list[Any]:
        """Tensors like the outputs, so that a fusion that fails does not hide the later ones."""
        try:
            program = replace(self._definition(), inputs=inputs.describe(given))
            values = Replay(program).described()[0].values
            return [
                torch.zeros(value.shape, dtype=inputs.torch_dtype(value.dtype or ""), device="cuda")
                for value in (values[each] for each in program.returned)
            ]
        except Exception:  # their shapes are not known
            raise _Reported from error


def run_script(
    file: str, source: str, given: dict[str, Any], skip: list[int], send: Send
) -> ScriptEnd:
    global _script  # noqa: PLW0603
    _script = _Script(send, skip, has_sizes=bool(given))
    module = userfile.prepare(file, source, "__main__", shims.install(FusionDefinition))
    stop, excused = _attempt(lambda: userfile.run(module, source))
    tests = [] if _script.calls else uncalled.tests(module)
    if tests and (stop is None or "unittest.main(" in source):  # which lacks nvFuser's harness
        callable_ = filter(uncalled.can_call, tests)
        stops = [_attempt(partial(uncalled.call, test, FusionDefinition)) for test in callable_]
        stopped = [each for each in stops if each != _WENT_ON]
        stop, excused = min(stopped, key=itemgetter(1), default=_WENT_ON)  # unexcused ones first
    if not _script.calls and (stop is None or _script.defined):
        try:
            _run_definitions(module, given)
        except Refusal as refusal:
            if stop is None:
                stop, excused = _stop(refusal, False)
    skipped = tuple(each.__name__ for each in tests if not uncalled.can_call(each))
    return ScriptEnd(tuple(_script.calls), stop, excused, bool(device.reads()), skipped)


def _attempt(code: Callable[[], Any]) -> tuple[Failure | None, bool]:
    reads = device.reads()
    try:
        code()
    except BaseException as error:
        return _stop(error, device.reads() > reads)
    return _WENT_ON


def _stop(error: BaseException, read_values: bool) -> tuple[Failure | None, bool]:
    """Where the script stopped, if it stopped early, and whether that is no fault of its own."""
    if isinstance(error, SystemExit) and not error.code:
        return _WENT_ON
    failure = failures.describe(error, userfile.running)
    if isinstance(error, _Reported) or getattr(error, "fusionlab_reported", False):
        return replace(failure, message="the fusion there failed", details=None), True
    return failure, read_values and not isinstance(error, Refusal)


def _run_definitions(module: types.ModuleType, given: dict[str, Any]) -> None:
    """Nothing was executed, so report what is only defined, on inputs that are made for it."""
    if not _script.defined:
        for function in uncalled.definitions(module):
            try:
                with FusionDefinition() as fd:
                    function(fd)
            except RuntimeError as error:
                if not getattr(error, "fusionlab_reported", False):
                    raise
    whole = [fd for fd in _script.defined if fd._noted.outputs]
    refusals = []
    for fd in whole:
        own = inputs.still_open(fd._definition(), given) if len(whole) > 1 else given
        try:
            _run_definition(fd, own, vars(module).get("inputs"))
        except Refusal as refusal:
            refusals.append(refusal)
    if refusals:
        raise refusals[0]


def _run_definition(fd: FusionDefinition, given: dict[str, Any], own_inputs: Any) -> None:
    if not given and isinstance(own_inputs, list | tuple):
        with contextlib.suppress(Refusal):
            fd._count(fd._program(own_inputs), ["It is never executed; its `inputs` were used."])
            return
    bare = fd._definition()
    program = replace(bare, inputs=inputs.declared(bare, given))
    inputs.require_match(program)
    source = "its declared shapes and --input" if given else "its declared shapes"
    fd._count(program, [f"It is never executed, so inputs were made from {source}."])


@contextlib.contextmanager
def _executing(number: int) -> Iterator[None]:
    """If this process dies in here, the script can be run again without this fusion."""
    first_time = _script.calls[number] == 1
    if first_time:
        _script.send("executing", number)
    try:
        yield
    finally:
        if first_time:
            _script.send("executing", None)


def _definer(fd: FusionDefinition) -> tuple[str, int | None, bool]:
    """The name and line of what is defining the fusion, and whether no better one can come."""
    frame: types.FrameType | None = sys._getframe()
    outermost = None  # of the user's functions that were handed fd
    while frame:
        code = frame.f_code
        caller = frame.f_locals.get("self")
        if type(caller).__name__ == "FusionDefinitionWrapper":  # Thunder's, which names its regions
            return str(getattr(caller, "name", "nvFusion")), None, True
        arguments = (frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount])
        if code.co_filename == userfile.running and any(each is fd for each in arguments):
            outermost = code
        frame = frame.f_back
    if outermost and outermost.co_name not in ("definition", "<lambda>"):
        return outermost.co_name, outermost.co_firstlineno, True
    frame = user_frame()
    line = frame.f_lineno if frame else None
    if type(fd) is not FusionDefinition:
        return type(fd).__name__, line, True
    while frame and frame.f_code.co_name.startswith("<") and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    in_function = frame is not None and frame.f_code.co_name != "<module>"
    name = frame.f_code.co_name if frame and in_function else Path(userfile.running).stem
    return name, line, False


def _items(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _key(program: Program) -> str:
    """Equal for calls that differ only in their lines, or in values that cannot change a kernel."""

    def essential(given: TensorInput | ScalarInput) -> TensorInput | ScalarInput:
        if isinstance(given, TensorInput):
            return replace(
                given, bounds=None, values=None, offset=given.offset % 16
            )  # its alignment
        return given if isinstance(given.value, int) else ScalarInput(0.0)

    ops = tuple(replace(op, line=None) for op in program.ops)
    return json.dumps(
        encode(replace(program, ops=ops, inputs=tuple(map(essential, program.inputs))))
    )
