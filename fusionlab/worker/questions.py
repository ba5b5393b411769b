"""Asking nvFuser's schedulers whether they would take a fusion whole. Nothing is compiled."""

import contextlib
from dataclasses import replace
from typing import Any

from fusionlab.dumps import reasons
from fusionlab.dumps.ir import parse_fusion
from fusionlab.model.codec import decode
from fusionlab.model.program import Program
from fusionlab.model.result import Reason
from fusionlab.worker.replay import Replay, set_options
from fusionlab.worker.tap import Tap, tapped


def ask_schedulers(programs: list[Any]) -> list[Reason | None]:
    decoded = decode(tuple[Program, ...], programs)
    set_options(decoded[0], ["segmenter_logging"])
    with tapped() as tap:
        return [_ask(program, tap) for program in decoded]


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
        return Reason(
            "asked",
            "a `segment_set`, of yours or of nvFuser's own, cuts them again",
            first.text.strip(),
        )
    if first.accepted:
        return Reason(
            "accepted",
            f"nvFuser takes them as one `{first.accepted}` segment",
            f"Accepted as: {first.accepted}",
        )
    refused = reasons.refusal(first, kinds)
    return replace(refused, source="asked") if refused else None
