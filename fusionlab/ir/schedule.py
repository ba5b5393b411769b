"""A schedule that takes the place of nvFuser's automatic one, as the Python that applies it."""

import re
from dataclasses import dataclass

from fusionlab.ir.program import Inputs, Program

NOT_APPLIED = "This is nvFuser's automatic schedule. The hand schedule was not applied"  # in a note


@dataclass(frozen=True)
class Schedule:
    """Its code sees `fd`, `inputs`, the names of nvFuser's module, and each value by `value_name`.

    A replay runs the very statements that a report's script shows.
    """

    steps: tuple[str, ...]  # statements
    call: str  # the expression that executes it once
    made_for: Inputs | None = None  # the `inputs` of its steps, if they are not the call's

    @property
    def module_names(self) -> set[str]:
        """The classes and enums that it needs of nvFuser's module."""
        return set(
            re.findall(r"(?<![\w.'\"])[A-Z][a-z]+[A-Z]\w+", " ".join(self.steps) + self.call)
        )


def value_name(program: Program, value: int) -> str:
    return f"{'t' if program.values[value].is_tensor else 's'}{value}"
