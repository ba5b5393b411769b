"""Counting a script's executions, and sending each distinct one to the client once."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace

from fusionlab.ir.program import Program, ScalarInput, TensorInput
from fusionlab.jobs import ScriptEvent
from fusionlab.results.answers import Executing, ScriptFusion

_ALIGNMENT = 16


@dataclass
class History:
    """The calls that share one of nvFuser's caches, and so may reuse each other's kernels."""

    numbers: dict[Hashable, int] = field(default_factory=dict)  # of their fusions, by their keys
    last: int | None = None  # the number of the newest


@dataclass
class CallLog:
    send: Callable[[ScriptEvent], None]
    calls: list[int] = field(default_factory=list)  # by the number of the fusion
    first_calls: list[int] = field(default_factory=list)  # those that were new to their history
    _numbers: dict[Hashable, int] = field(default_factory=dict)

    def count(self, key: Hashable, history: History, describe: Callable[[], ScriptFusion]) -> int:
        """Count a call, and return the number of its fusion. A new one is sent.

        Equal calls are one fusion only if equal calls came before them.
        """
        if key not in history.numbers:
            history.numbers[key] = history.last = self.number(key, describe, history.last)
            self.first_calls[history.numbers[key]] += 1
        self.calls[history.numbers[key]] += 1
        return history.numbers[key]

    def number(
        self, key: Hashable, describe: Callable[[], ScriptFusion], after: int | None = None
    ) -> int:
        """Return the number of a fusion, without counting a call. A new one is sent."""
        if (after, key) not in self._numbers:
            self.send(replace(describe(), after=after))
            self._numbers[after, key] = len(self.calls)
            self.calls.append(0)
            self.first_calls.append(0)
        return self._numbers[after, key]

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


def call_key(program: Program) -> Hashable:
    """Return a key of a program's options and inputs, without values that change no kernel."""
    return (*program.environment.items(), *map(_without_values, program.inputs))


def _without_values(given: TensorInput | ScalarInput) -> TensorInput | ScalarInput:
    if isinstance(given, TensorInput):
        return replace(given, bounds=None, values=None, offset=given.offset % _ALIGNMENT)
    return given if isinstance(given.value, int) else ScalarInput(0.0)  # an int may be a size
