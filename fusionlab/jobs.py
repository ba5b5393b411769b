"""The jobs that a worker can do. Each is a dataclass that names the type of its answer.

Both ends are this package, so jobs and answers cross as pickles. `probes.py` has more jobs.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from fusionlab.ir.program import Packing, Program, Value
from fusionlab.plans import Merged, Plan, Toggles
from fusionlab.results.answers import (
    BaselineRun,
    Bits,
    CaseInfo,
    Executing,
    Failure,
    Machine,
    NotTraced,
    Recording,
    RewriteCheck,
    SchedulerParameters,
    ScriptEnd,
    ScriptFusion,
    ScriptNote,
    TracedModel,
    TracedRegion,
    TracingBegins,
)
from fusionlab.results.hardware import Hardware
from fusionlab.results.merged import ModelCheck, Trace
from fusionlab.results.result import Reason

Answer = TypeVar("Answer")
Event = TypeVar("Event")

InputSizes = dict[str, tuple[Any, ...]]  # by position: a tensor's sizes, or a scalar's one value
ScriptEvent = ScriptFusion | Executing | ScriptNote
ModelEvent = TracingBegins | TracedRegion
CompiledRuns = dict[str, BaselineRun]  # by the plans' names

IMPORT_INDUCTOR = "FUSIONLAB_IMPORT_INDUCTOR"  # a worker with this variable does so as it starts


class JobFailed(Exception):
    """A job raised, crashed or timed out."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass(frozen=True)
class ExecutorSettings:
    compiler: tuple[str, ...]
    cache: str  # the folder for translated kernels
    memory_bytes: int  # the most that a fork may take


@dataclass(frozen=True)
class Abilities:
    """What the GPU that a job runs on can do, besides compiling."""

    measures_time: bool = False
    computes_values: bool = False
    executor: ExecutorSettings | None = None  # if it computes them on the CPU
    checks_values: bool = False  # against the torch reference
    has_budget: bool = False  # for those checks


class Job(Generic[Answer]):
    """Work for one fork of a worker."""

    needs_values: ClassVar[bool] = False  # other jobs see the same with the executor off
    reuses_kernels: ClassVar[bool] = False  # that the run has compiled, as a check of values does

    @property
    def needs_inductor(self) -> bool:
        """Whether it goes to the second worker, which has imported Inductor."""
        return False

    @property
    def depends_on(self) -> tuple[Program, ...] | None:
        """The programs that decide its answer, if that can be remembered."""
        return None


class StreamingJob(Job[Answer], Generic[Answer, Event]):
    """A job that sends events before its answer."""


@dataclass(frozen=True)
class ForkRequest:
    """What a fork gets."""

    job: Job[Any]
    folder: str
    environment: dict[str, str]
    abilities: Abilities
    kernels_folder: str | None = None  # where a virtual GPU keeps what NVRTC has compiled


@dataclass(frozen=True)
class DescribeMachine(Job[Machine]):
    """Describe the GPU and the toolchain."""

    gpu_name: str
    virtual: Hardware | None  # a virtual GPU's figures, with the peaks that no driver tells

    @property
    def depends_on(self) -> tuple[Program, ...]:
        return ()


@dataclass(frozen=True)
class FileJob(Job[Answer]):
    """A job that runs a user's file. If it fails, the failure has its line there."""

    needs_values: ClassVar[bool] = True
    file: str
    source: str
    toggles: Toggles = field(default=Toggles(), kw_only=True)
    shows_output: bool = field(default=True, kw_only=True)


@dataclass(frozen=True)
class CaseFileJob(FileJob[Answer]):
    """A job that loads a case file."""

    thunder_folder: str | None  # holds what the worker's Python lacks of Thunder


@dataclass(frozen=True)
class ListCases(CaseFileJob[tuple[CaseInfo, ...]]):
    """List the cases of a case file."""


@dataclass(frozen=True)
class CaseChoice:
    """One variant of one of a file's cases."""

    index: int
    own_values: dict[str, int]  # for each parameter, the index among the case's own values
    other_values: bytes  # a dict of the user's values, pickled apart: the case may define a type
    retype_to: str | None = None  # the dtype, unless the case takes that as a parameter itself


@dataclass(frozen=True)
class RecordCase(CaseFileJob[Recording]):
    """Record one variant of a case."""

    case: CaseChoice
    save_inputs_in: str | None = None  # a folder


@dataclass(frozen=True)
class ModelJob(CaseFileJob[Answer]):
    """A job on one variant of a @torch_case. An earlier one may have learned how to run it."""

    case: CaseChoice
    tracer: str | None = field(default=None, kw_only=True)
    is_step: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class TraceModel(
    StreamingJob[TracedModel | NotTraced, ModelEvent], ModelJob[TracedModel | NotTraced]
):
    """Run it under Thunder, and send each distinct region before it is executed."""

    save_inputs_in: str | None = None  # a folder
    avoids_triton: bool = False  # so that all inputs can be computed


@dataclass(frozen=True)
class CompileModel(ModelJob[tuple[CompiledRuns, ...]]):
    """Run it under torch.compile. The answer has an item for each pass, and a step is one."""

    @property
    def needs_inductor(self) -> bool:
        return True


@dataclass(frozen=True)
class CompareModels(ModelJob[ModelCheck]):
    """Run it under Thunder without and with a merged module's transform."""

    reuses_kernels: ClassVar[bool] = True
    plan: Merged


@dataclass(frozen=True)
class RunScript(StreamingJob[ScriptEnd, ScriptEvent], FileJob[ScriptEnd]):
    """Run a script, and send each distinct fusion before it is executed."""

    input_sizes: InputSizes  # for definitions that are never executed
    skip: tuple[int, ...] = ()  # the fusions that crashed or hung in an earlier run of it
    pytest_folder: str | None = None  # holds what the worker's Python lacks of pytest
    save_inputs_in: str | None = None  # a folder
    arguments: tuple[str, ...] = ()  # the script's own
    keyword: str = ""  # only the tests whose ids hold it are run,
    label_part: str = ""  # and those whose labels hold this


@dataclass(frozen=True)
class RunStandalone(FileJob[None]):
    """Run a script on nvFuser itself, with nothing recorded or translated."""


@dataclass(frozen=True)
class ProgramJob(Job[Answer]):
    """A job on one program. It gets no line numbers, so its answer holds when the code moves."""

    program: Program

    def __post_init__(self) -> None:
        object.__setattr__(self, "program", self.program.without_lines())

    @property
    def depends_on(self) -> tuple[Program, ...]:
        return (self.program,)


@dataclass(frozen=True)
class Batch(Job[tuple[Answer | Failure, ...]]):
    """Do several jobs in one fork, which starts up only once. They have the same options."""

    jobs: tuple[ProgramJob[Answer], ...]

    @property
    def needs_inductor(self) -> bool:
        return any(job.needs_inductor for job in self.jobs)

    @property
    def depends_on(self) -> tuple[Program, ...]:
        return tuple(job.program for job in self.jobs)


class AskSchedulers(ProgramJob[Reason | None]):
    """Ask whether any scheduler takes a program whole, without compiling."""


@dataclass(frozen=True)
class ReadParameters(ProgramJob[SchedulerParameters]):
    """Ask one scheduler for its parameters for a program, without compiling."""

    scheduler: str


class CountSegments(ProgramJob[int]):
    """Count a program's segments, without compiling."""


class InferTypes(ProgramJob[tuple[Value, ...]]):
    """Give a program's values, with their shapes and dtypes."""


class ReadValues(ProgramJob[tuple[tuple[Any, ...] | None, ...]]):
    """Read the values of each input's storage: all of a small one, and a sample of a large one."""

    needs_values: ClassVar[bool] = True


@dataclass(frozen=True)
class TryProgram(ProgramJob[None]):
    """Segment a program, and with `compile` execute it too. It fails as nvFuser does."""

    compile: bool


@dataclass(frozen=True)
class Versions:
    """A program before and after a rewrite."""

    original: Program
    rewritten: Program
    packing: Packing | None = None
    narrows: bool = False  # it rounds to a narrower dtype, so the values cannot be equal


@dataclass(frozen=True)
class CompareReferences(Job[RewriteCheck]):
    """Compare the torch references of two programs, on the CPU."""

    versions: Versions


@dataclass(frozen=True)
class CompareKernels(Job[RewriteCheck]):
    """Compare what nvFuser computes for two programs."""

    needs_values: ClassVar[bool] = True
    versions: Versions


@dataclass(frozen=True)
class TraceSteps(ProgramJob[Trace]):
    """Record all that one of nvFuser's executions does. It needs a virtual GPU."""

    reuses_kernels: ClassVar[bool] = True
    free_scalars: tuple[int, ...]  # the positions of the inputs whose values decide no step


@dataclass(frozen=True)
class ReadBits(Job[tuple[Bits, ...]]):
    """Execute programs that differ only in their inputs' values, with one compile for all."""

    needs_values: ClassVar[bool] = True
    programs: tuple[Program, ...]
    plan: Plan


@dataclass(frozen=True)
class CompareModule(ProgramJob[str | None]):
    """Name what differs from nvFuser's by more than rounding, as a module's first call does."""

    needs_values: ClassVar[bool] = True
    plan: Merged


@dataclass(frozen=True)
class TimeCalls(Job[tuple[float, ...]]):
    """Give the µs in which the host issues each program, taken in turns. They share options."""

    reuses_kernels: ClassVar[bool] = True
    trials: tuple[tuple[Program, Plan], ...]
