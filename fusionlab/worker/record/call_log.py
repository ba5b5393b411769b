"""Counting a script's executions, and sending each distinct fusion to the client once."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from fusionlab.model.answers import Executing, ScriptFusion
from fusionlab.model.codec import encode
from fusionlab.model.program import Program, ScalarInput, TensorInput

_ALIGNMENT = 16


@dataclass
class CallLog:
    send: Callable[[ScriptFusion | Executing], None]
    calls: list[int] = field(default_factory=list)  # by the number of the fusion
    _numbers: dict[str, int] = field(default_factory=dict)

    def count(self, key: str, describe: Callable[[], ScriptFusion]) -> int:
        """Count a call of the fusion with this key, and return its number. A new one is sent."""
        if key not in self._numbers:
            self.send(describe())
            self._numbers[key] = len(self.calls)
            self.calls.append(0)
        self.calls[self._numbers[key]] += 1
        return self._numbers[key]

    @contextlib.contextmanager
    def executing(self, number: int) -> Iterator[None]:
        """Mark a fusion's first execution, so that the client can skip it if the process dies."""
        is_first = self.calls[number] == 1
        if is_first:
            self.send(Executing(number))
        try:
            yield
        finally:
            if is_first:
                self.send(Executing(None))


def program_key(program: Program) -> str:
    """Return a key that ignores a program's lines, and values that cannot change a kernel."""
    ops = tuple(replace(op, line=None) for op in program.ops)
    inputs = tuple(map(_without_values, program.inputs))
    return json.dumps(encode(replace(program, ops=ops, inputs=inputs)))


def _without_values(given: TensorInput | ScalarInput) -> TensorInput | ScalarInput:
    if isinstance(given, TensorInput):
        return replace(given, bounds=None, values=None, offset=given.offset % _ALIGNMENT)
    return given if isinstance(given.value, int) else ScalarInput(0.0)  # an int may be a size
