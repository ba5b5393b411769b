"""Asking nvFuser's schedulers whether they would take a fusion whole. Nothing is compiled."""

import contextlib
from dataclasses import replace
from typing import Any

from fusionlab.dumps import reasons
from fusionlab.dumps.ir import parse_fusion
from fusionlab.model.codec import decode
from fusionlab.model.program import Program
from fusionlab.model.result import Reason
from fusionlab.transforms.extract import without_last_views
from fusionlab.worker.replay import Replay, set_options
from fusionlab.worker.tap import Tap, tapped


def ask_schedulers(programs: list[Any]) -> list[Reason | None]:
    decoded = decode(tuple[Program, ...], programs)
    set_options(decoded[0], ["segmenter_logging"])
    with tapped() as tap:
        return [_answer(program, tap) for program in decoded]


def _answer(program: Program, tap: Tap) -> Reason | None:
    """Views that end a fusion are cut off before the schedulers see it, so ask without them too."""
    whole = _ask(program, tap)
    if whole is None or whole.source != "hint":
        return whole
    bare = _ask(without_last_views(program), tap)
    return bare if bare and bare.source == "asked" else replace(whole, source="asked")


def _ask(program: Program, tap: Tap) -> Reason | None:
    try:
        replay = Replay(program)
        kinds = {expr.kind for expr in parse_fusion(replay.described()[1]).exprs}
    except RuntimeError:
        return None

    def segment() -> None:
        with contextlib.suppress(RuntimeError):  # the verdict comes first, whatever follows
            replay.segment()

    first = next(iter(reasons.attempts(tap.during(segment).printed)), None)
    if first is None:
        return None
    if not first.is_whole:
        is_users = any(op.name == "segment_set" for op in program.ops)
        whose = "your `segment_set`" if is_users else "a `segment_set` that nvFuser itself adds"
        return Reason("hint", f"{whose} cuts them again", first.text.strip())
    if first.accepted:
        return Reason(
            "accepted",
            f"nvFuser takes them as one `{first.accepted}` segment",
            f"Accepted as: {first.accepted}",
        )
    refused = reasons.refusal(first, kinds)
    return replace(refused, source="asked") if refused else None
