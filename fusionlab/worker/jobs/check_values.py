"""Comparing nvFuser's outputs with the torch reference, which runs on the CPU if it fits."""

from fusionlab.model.jobs import CheckValues
from fusionlab.model.result import Check
from fusionlab.worker.baselines import comparison, reference
from fusionlab.worker.gpu.tensors import make_inputs
from fusionlab.worker.nvfuser.options import set_options
from fusionlab.worker.nvfuser.replay import Replay


def run(job: CheckValues) -> Check:
    program = job.program
    set_options(program)
    if not_checked := comparison.why_not_checkable(program):
        return not_checked
    where = "cpu" if comparison.fits_cpu(program) else "cuda"
    for_reference = make_inputs(program, where)
    for_nvfuser = make_inputs(program, where, then_move=True)
    returned = iter(Replay(program).compile_for(job.compiled_for).executor(for_nvfuser)())
    input_of = dict(zip(program.input_values, for_nvfuser, strict=True))
    got = [next(returned) if o.alias is None else input_of[o.alias] for o in program.outputs]
    try:
        wanted = reference.run(program, for_reference, where)
        precise = reference.run(program, for_reference, where, widen=True)
    except Exception as error:
        return comparison.reference_failed(error)
    return comparison.compare(program, got, wanted, precise)
