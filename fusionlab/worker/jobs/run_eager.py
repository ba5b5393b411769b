"""Running the eager baseline."""

from fusionlab.model.answers import BaselineRun
from fusionlab.model.jobs import RunEager
from fusionlab.worker.baselines import eager
from fusionlab.worker.nvfuser.options import set_options


def run(job: RunEager) -> BaselineRun:
    set_options(job.program)
    return eager.run(job.program)
