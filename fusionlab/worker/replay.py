"""A recorded program, defined again on the real nvFuser."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fusionlab.dumps.ir import parse_fusion, parse_tensor
from fusionlab.dumps.sizes import Sizes
from fusionlab.model.program import Program, Value
from fusionlab.worker import frontend, inputs


def set_options(program: Program, dump: Sequence[str] = (), disable: Sequence[str] = ()) -> None:
    """Must come first in a fork: nvFuser reads each of its variables only once."""
    for name in ("NVFUSER_PROF", "NVFUSER_TRACE"):  # its profiler would take CUPTI
        os.environ.pop(name, None)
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
        ir, texts = frontend.load().printed(self._program, self._defined)
        sizes = Sizes(self._program.inputs, parse_fusion(ir))
        tensors = [parse_tensor(text) if text else None for text in texts]
        values = tuple(
            Value(True, found[1].dtype, sizes.shape(found[1])) if found else Value(False)
            for found in tensors
        )
        names = tuple(found[0] if found else None for found in tensors)
        return replace(self._program, values=values), ir, names

    def segment(self) -> None:
        """Segment the fusion without compiling it."""
        frontend.load().segment(self._defined.fd, inputs.make(self._program))

    def runner(self, given: list[Any] | None = None) -> Callable[[], list[Any]]:
        """A function that executes the fusion once, always on the same inputs."""
        made = inputs.make(self._program) if given is None else given
        execute = self._defined.fd.execute
        return lambda: execute(made)
