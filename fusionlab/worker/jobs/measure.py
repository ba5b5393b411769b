"""Timing a program, in a fork where no dump, trace or profiler is on."""

from fusionlab.model.answers import Samples
from fusionlab.model.jobs import Measure
from fusionlab.worker.gpu import timing
from fusionlab.worker.nvfuser.options import set_options
from fusionlab.worker.nvfuser.replay import Replay


def run(job: Measure) -> Samples:
    set_options(job.program)
    return timing.sample(Replay(job.program).compile_for(job.compiled_for).executor())
