"""The table of plans: the ways to run a program. Each has its file in `worker/plans/`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal

from fusionlab.ir.program import Inputs, Program
from fusionlab.ir.schedule import Schedule
from fusionlab.results.merged import Module
from fusionlab.results.result import COMPILED, COMPILED_WITH_COMBOS, EAGER, Segment


def parse_options(text: str) -> tuple[str, ...]:
    """Return the entries of NVFUSER_ENABLE or NVFUSER_DISABLE, each with its arguments."""
    return tuple(re.findall(r"\w+(?:\([^)]*\))?", text))


@dataclass(frozen=True)
class Toggle:
    """One entry of NVFUSER_ENABLE or NVFUSER_DISABLE."""

    which: Literal["enable", "disable"]
    option: str  # with its arguments, if it has any

    def __str__(self) -> str:
        return f"{self.which}:{self.option}"

    @property
    def name(self) -> str:
        return self.option.partition("(")[0]

    @property
    def variable(self) -> str:
        return f"NVFUSER_{self.which.upper()}"


@dataclass(frozen=True)
class Toggles:
    """Options to compare: at most one of them is on, whatever a program had."""

    compared: tuple[Toggle, ...] = ()
    on: Toggle | None = None

    def apply(self, program: Program) -> Program:
        return replace(
            program,
            enable=self._options("enable", program.enable),
            disable=self._options("disable", program.disable),
        )

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that give a user's own code these options."""
        kinds = {each.variable: each.which for each in self.compared}
        return {
            variable: ",".join(self._options(which, parse_options(inherited.get(variable, ""))))
            for variable, which in kinds.items()
        }

    def _options(self, which: str, own: tuple[str, ...]) -> tuple[str, ...]:
        toggled = {each.name for each in self.compared if each.which == which}
        kept = tuple(each for each in own if each.partition("(")[0] not in toggled)
        return (*kept, self.on.option) if self.on and self.on.which == which else kept


@dataclass(frozen=True)
class Plan:
    needs_inductor: ClassVar[bool] = False

    def applied_to(self, program: Program) -> Program:
        """Return the program as this plan runs it."""
        return program


@dataclass(frozen=True)
class NvFuser(Plan):
    toggles: Toggles = Toggles()
    earlier_call: Inputs | None = None  # the inputs of the call whose kernels it reuses

    def applied_to(self, program: Program) -> Program:
        return self.toggles.apply(program)


@dataclass(frozen=True)
class Manual(NvFuser):
    """A hand schedule, or a scheduler with other parameters."""

    schedule: Schedule = field(kw_only=True)


@dataclass(frozen=True)
class Merged(Plan):
    """A module that `merge` has written."""

    module: Module
    separate: tuple[Segment, ...] = ()  # nvFuser's, of which the module's are made
    bindings_folder: str | None = None  # holds NVRTC's bindings, if the worker's Python lacks them


@dataclass(frozen=True)
class Eager(Plan):
    """The torch reference, op by op."""

    name: ClassVar[str] = EAGER


@dataclass(frozen=True)
class Inductor(Plan):
    """The torch reference under torch.compile."""

    needs_inductor: ClassVar[bool] = True
    combo_kernels: bool

    @property
    def name(self) -> str:
        return COMPILED_WITH_COMBOS if self.combo_kernels else COMPILED


INDUCTOR_PLANS = (Inductor(combo_kernels=False), Inductor(combo_kernels=True))
