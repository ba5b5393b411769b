"""`--toggle`: running each variant without and with an option of nvFuser's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, partial
from typing import Literal

from fusionlab.errors import UsageError
from fusionlab.ir.program import Op, Output, Program, Ref, TensorInput, Value
from fusionlab.jobs import JobFailed, TryProgram
from fusionlab.plans import NvFuser, Toggle, Toggles
from fusionlab.results.result import Result
from fusionlab.targets.target import Target

_NEGATION = Program(
    ops=(
        Op("define_tensor", kwargs={"shape": (-1,), "contiguity": (True,)}, results=(0,)),
        Op("neg", (Ref(0),), results=(1,)),
    ),
    values=(Value(is_tensor=True), Value(is_tensor=True)),
    outputs=(Output(1),),
    inputs=(TensorInput((8,), (1,), "float"),),
)


def plans(targets: Sequence[Target], toggles: tuple[Toggle, ...]) -> list[NvFuser]:
    """Return the plan without the toggles and that with each, once nvFuser knows them all."""
    for target in {each.toolchain: each for each in targets}.values():
        _require_known(toggles, target)
    return [NvFuser(Toggles(toggles, on)) for on in (None, *toggles)]


def marked(result: Result, toggle: Toggle | None) -> Result:
    """Name a result's toggle, if it has one. A case's expectations hold only without it."""
    if toggle is None:
        return result
    param = {toggle.variable: toggle.option}
    setting = f"{toggle.variable}={toggle.option}"

    def toggled(label: str) -> str:
        return f"{label[:-1]}, {setting}]" if label.endswith("]") else f"{label}[{setting}]"

    reuses = result.reuses and replace(result.reuses, variant=toggled(result.reuses.variant))
    result = replace(result, beside=result.beside and toggled(result.beside))
    return replace(
        result, toggle=str(toggle), params=result.params | param, missed=(), reuses=reuses
    )


def _require_known(toggles: Sequence[Toggle], target: Target) -> None:
    options = cache(partial(_options, target))
    for toggle in toggles:
        known = options(toggle.which)
        if known and toggle.name not in known:
            raise UsageError(
                f"--toggle {toggle}: nvFuser {target.machine.toolchain.nvfuser} has no such "
                f"option to {toggle.which}. {_advice(toggle, known, target)}"
            )


def _advice(toggle: Toggle, known: Sequence[str], target: Target) -> str:
    opposite = replace(toggle, which="disable" if toggle.which == "enable" else "enable")
    if toggle.name in _options(target, opposite.which):
        return f"Did you mean {opposite}?"
    if nearest := get_close_matches(toggle.name.lower(), known):
        return f"The nearest: {', '.join(nearest)}."
    return f"It has {', '.join(known)}."


def _options(target: Target, which: Literal["enable", "disable"]) -> list[str]:
    """Return the options that nvFuser can enable or disable. It lists them when it refuses one."""
    unknown = Toggle(which, "unknown")
    try:
        target.run(TryProgram(Toggles(on=unknown).apply(_NEGATION), compile=True))
    except JobFailed as error:
        if listed := re.search(r"Available options: (.*)", error.failure.details or str(error)):
            return re.findall(r"\w+", listed[1])
    return []
