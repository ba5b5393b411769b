"""Reading the parameters that each kernel's scheduler chose."""

import re
from collections import defaultdict
from collections.abc import Sequence

_BLOCK = re.compile(r"^=+ (\w+)[\w ]* Parameters =+$(.*?)^={30,}$", re.M | re.S)
# The launch is shown elsewhere, and the compiler's options hold paths.
_LEFT_OUT = re.compile(
    r"^Launch Parameters.*\n?|^Compile Parameters:.*?(maxrregcount = \d+).*", re.M
)


def by_segment(printed: str, schedulers: Sequence[str]) -> list[str | None]:
    """Return the parameters for each of these schedulers, which are in running order.

    The segmenter may print some on its way, so the last ones of each kind count.
    """
    blocks = defaultdict(list)
    for kind, text in _BLOCK.findall(printed):
        lines = _LEFT_OUT.sub(r"\1", text).splitlines()
        blocks[kind.lower()].append("\n".join(filter(None, map(str.rstrip, lines))))
    kinds = ["reduction" if "persistent" in name else name for name in schedulers]
    last = {
        kind: iter(blocks[kind][-kinds.count(kind) :])
        for kind in kinds
        if len(blocks[kind]) >= kinds.count(kind)
    }
    return [next(last[kind]) if kind in last else None for kind in kinds]
