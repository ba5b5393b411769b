"""`--toggle`: running each variant without and with an option of nvFuser's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

from fusionlab.client.targets import Target
from fusionlab.client.worker import JobFailed
from fusionlab.errors import UsageError
from fusionlab.model.jobs import TryProgram
from fusionlab.model.program import Op, Output, Program, Ref, TensorInput, Value
from fusionlab.model.result import Result, variant_label
from fusionlab.transforms.toggles import Side, Toggle

_NEGATION = Program(
    ops=(
        Op("define_tensor", kwargs={"shape": (-1,), "contiguity": (True,)}, results=(0,)),
        Op("neg", (Ref(0),), results=(1,)),
    ),
    values=(Value(is_tensor=True), Value(is_tensor=True)),
    outputs=(Output(1),),
    inputs=(TensorInput((8,), (1,), "float"),),
)


def sides(targets: Sequence[Target], toggles: tuple[Toggle, ...]) -> Iterator[Target]:
    """Yield each target without the toggles and then with each, once nvFuser knows them all."""
    for target in {each.toolchain: each for each in targets}.values():
        for toggle in toggles:
            _require_known(toggle, target)
    for target in targets:
        for on in (None, *toggles):
            yield replace(target, side=Side(toggles, on))


def marked(result: Result, toggle: Toggle | None) -> Result:
    """Name a result's toggle, if it has one. A case's expectations are not for that side."""
    if toggle is None:
        return result
    param = {toggle.variable: toggle.option}
    if reuses := result.reuses:
        added = variant_label("", param)
        label = f"{reuses.variant}{added}".replace(f"]{added}", f", {added[1:]}")
        reuses = replace(reuses, variant=label)
    return replace(
        result, toggle=str(toggle), params=result.params | param, missed=(), reuses=reuses
    )


def _require_known(toggle: Toggle, target: Target) -> None:
    known = _options(toggle, target)
    if not known or toggle.name in known:
        return
    opposite = replace(toggle, which="disable" if toggle.which == "enable" else "enable")
    if toggle.name in _options(opposite, target):
        advice = f"Did you mean {opposite}?"
    elif nearest := get_close_matches(toggle.name.lower(), known):
        advice = f"The nearest: {', '.join(nearest)}."
    else:
        advice = f"It has {', '.join(known)}."
    version = target.machine.toolchain.nvfuser
    raise UsageError(
        f"--toggle {toggle}: nvFuser {version} has no such option to {toggle.which}. {advice}"
    )


def _options(toggle: Toggle, target: Target) -> list[str]:
    """Return the options of a toggle's kind. nvFuser lists them when it refuses one."""
    unknown = replace(toggle, option="unknown")
    try:
        target.run(TryProgram(Side(on=unknown).apply(_NEGATION), compile=True))
    except JobFailed as error:
        if listed := re.search(r"Available options: (.*)", error.failure.details or str(error)):
            return re.findall(r"\w+", listed[1])
    return []
