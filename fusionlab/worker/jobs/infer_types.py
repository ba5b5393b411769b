"""Asking nvFuser for the shapes and dtypes of a program's values."""

from fusionlab.model.jobs import InferTypes
from fusionlab.model.program import Program
from fusionlab.worker.nvfuser.replay import infer_types


def run(job: InferTypes) -> Program:
    return infer_types(job.program)
