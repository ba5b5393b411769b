"""A recorded program, defined again on the real nvFuser."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fusionlab.dumps.ir import parse_defined
from fusionlab.dumps.sizes import Sizes
from fusionlab.model import old_api
from fusionlab.model.program import Program, Value
from fusionlab.worker import frontend, inputs

_UNWANTED = (
    *("NVFUSER_PROF", "NVFUSER_TRACE"),  # its profiler would take CUPTI
    "CUDA_LAUNCH_BLOCKING",  # no stream could be held
    # Under a job launcher, a dump would start nvFuser's communicator, and print on one rank only.
    *("OMPI_COMM_WORLD_RANK", "RANK", "SLURM_PROCID"),
)


def set_options(program: Program, dump: Sequence[str] = (), disable: Sequence[str] = ()) -> None:
    """Must come first in a fork: nvFuser reads each of its variables only once."""
    for name in _UNWANTED:
        os.environ.pop(name, None)
    if "fusion_ir_presched" in dump and old_api.is_from_2023(frontend.old_version() or ""):
        dump = ["segmented_fusion" if each == "fusion_ir_presched" else each for each in dump]
    options = {"DUMP": dump, "ENABLE": program.enable, "DISABLE": (*program.disable, *disable)}
    for name, values in options.items():
        os.environ.pop(f"NVFUSER_{name}", None)
        if values:
            os.environ[f"NVFUSER_{name}"] = ",".join(dict.fromkeys(values))


class Replay:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._defined = frontend.load().define(program)

    def described(self) -> tuple[Program, str, tuple[str | None, ...]]:
        """The program with its tensors' shapes and dtypes, its IR, and their names in that."""
        ir, tensors = frontend.load().printed(self._program, self._defined)
        names = tuple(found[0] if found else None for found in tensors)
        fusion = parse_defined(ir, self._program, names)
        fusion.tensors |= dict(filter(None, tensors))
        sizes = Sizes(self._program.inputs, fusion)
        values = tuple(
            Value(True, found[1].dtype, sizes.shape(found[1])) if found else Value(False)
            for found in tensors
        )
        return replace(self._program, values=values), ir, names

    def segment(self) -> None:
        """Segment the fusion without compiling it."""
        frontend.load().segment(self._defined.fd, inputs.make(self._program))

    def runner(self, given: list[Any] | None = None) -> Callable[[], list[Any]]:
        """A function that executes the fusion once, always on the same inputs."""
        made = inputs.make(self._program) if given is None else given
        execute = self._defined.fd.execute
        return lambda: execute(made)
