"""Saving the values that a user's code gave a fusion, for the forks that execute it later."""

import ctypes
import math
import os
import pickle
import random
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fusionlab.analysis import budget
from fusionlab.errors import NO_TRITON
from fusionlab.ir.program import DRAW_SUFFIX, Program, TensorInput
from fusionlab.results.answers import Recording
from fusionlab.worker.execution import aten, lazy
from fusionlab.worker.execution.pending import CannotCompute
from fusionlab.worker.gpu import device
from fusionlab.worker.gpu.tensors import whole_storage


def seed() -> None:
    """Make a user's random inputs the same in every run, unless the file seeds them itself."""
    random.seed(0)
    torch.manual_seed(0)


def save(recording: Recording, given: Sequence[Any], folder: str | None) -> Recording:
    """Return the recording with a file for each input's values, or with why there is none."""
    if folder is None:
        return recording
    for position, tensor in enumerate(given):
        if isinstance(tensor, torch.Tensor) and (tensor.is_conj() or tensor.is_neg()):
            why = (
                f"input {position} is conjugated or negated lazily, which nvFuser's kernels ignore"
            )
            return replace(recording, unchecked=f"{why}; call resolve_conj() or resolve_neg()")
    program, inputs = recording.program, list(recording.program.inputs)
    saver = _Saver(program, folder)
    files: dict[int, str | None] = {}
    try:
        for position, (recorded, tensor) in enumerate(zip(program.inputs, given, strict=True)):
            if isinstance(recorded, TensorInput) and recorded.values is None:
                if (owner := program.storage_owner(position)) not in files:
                    files[owner] = saver.file_of(recorded, tensor)
                inputs[position] = replace(recorded, saved=files[owner])
    except CannotCompute as error:
        return replace(recording, unchecked=f"its inputs were not computed, as {error}")
    except OSError as error:
        why = f"its inputs cannot be saved in the temporary folder ({error.strerror})"
        return replace(recording, unsaved=f"{why}. Make room there, or set TMPDIR to another")
    program = replace(program, inputs=tuple(inputs))
    return replace(recording, program=program, has_stand_ins=None in files.values())


class _Saver:
    def __init__(self, program: Program, folder: str) -> None:
        self._program, self._folder = program, folder
        self._work_left = budget.FOR_INPUTS if device.abilities.has_budget else math.inf

    def file_of(self, recorded: TensorInput, tensor: Any) -> str | None:
        """Save an input's storage. It returns None if random values must stand in for it."""
        if session := lazy.current:
            length = self._program.storage_span(recorded)
            if draw := session.draw_of(tensor):
                return self._write(DRAW_SUFFIX, pickle.dumps((draw, length)))
            buffers = session.buffers(tensor)
            if (work := length + session.pending.work_for(buffers)) > self._work_left:
                return None
            self._work_left -= work
            if (why := session.compute(buffers)) == NO_TRITON:
                return None
            if why:
                raise CannotCompute(why)
        with aten.undisturbed():
            storage = whole_storage(self._program, recorded, tensor)
            storage = (aten.readable(storage) if session else storage.cpu()).view(torch.uint8)
            data = (ctypes.c_char * len(storage)).from_address(storage.data_ptr())
            return self._write(f".{str(tensor.dtype).removeprefix('torch.')}", data)

    def _write(self, suffix: str, data: Any) -> str:
        descriptor, file = tempfile.mkstemp(suffix, dir=self._folder)
        try:
            with os.fdopen(descriptor, "wb") as stream:
                stream.write(data)
        except OSError:
            Path(file).unlink()
            raise
        return file
