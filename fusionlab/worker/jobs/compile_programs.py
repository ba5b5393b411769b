"""Running programs under torch.compile."""

from fusionlab.model.jobs import CompiledRuns, CompilePrograms
from fusionlab.worker.baselines import compiled


def run(job: CompilePrograms) -> tuple[CompiledRuns, ...]:
    return tuple(compiled.of_programs(job.programs))
