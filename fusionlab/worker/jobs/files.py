"""The jobs that run a user's file."""

from fusionlab.jobs import (
    CompareModels,
    CompiledRuns,
    CompileModel,
    ListCases,
    RecordCase,
    RunScript,
    RunStandalone,
    TraceModel,
)
from fusionlab.results.answers import CaseInfo, NotTraced, Recording, ScriptEnd, TracedModel
from fusionlab.results.merged import ModelCheck
from fusionlab.worker import fork
from fusionlab.worker.fork import handles
from fusionlab.worker.plans import inductor, merged
from fusionlab.worker.record import case_file, user_file
from fusionlab.worker.record.models import comparing, tracing
from fusionlab.worker.record.models.torch_case import Model
from fusionlab.worker.record.scripts import running


@handles(ListCases)
def list_cases(job: ListCases) -> tuple[CaseInfo, ...]:
    return case_file.list_cases(job)


@handles(RecordCase)
def record_case(job: RecordCase) -> Recording:
    case = case_file.load_cases(job)[job.case.index]
    return case_file.record_case(case, case_file.arguments(case, job.case), job.save_inputs_in)


@handles(TraceModel)
def trace_model(job: TraceModel) -> TracedModel | NotTraced:
    return tracing.run(job, fork.send_event)


@handles(CompileModel)
def compile_model(job: CompileModel) -> tuple[CompiledRuns, ...]:
    return tuple(inductor.of_call(Model(job).plain()))


@handles(CompareModels)
def compare_models(job: CompareModels) -> ModelCheck:
    return comparing.run(job, merged.load(job.plan))


@handles(RunScript)
def run_script(job: RunScript) -> ScriptEnd:
    return running.run(job, fork.send_event)


@handles(RunStandalone)
def run_standalone(job: RunStandalone) -> None:
    user_file.run(user_file.prepare(job.file, job.source, "__main__"), job.source)
