"""Which segments must run before which, while some of them are being joined."""

from collections.abc import Collection, Iterable, Sequence

from fusionlab.results.result import Segment


def needs_of(segments: Sequence[Segment]) -> list[set[int]]:
    """Return what each segment waits for: its producers, and what an update must stay beside."""
    inputs = {t.label: t.base for s in segments for t in s.inputs if t.role == "input"}
    needs = [set(segment.needs) for segment in segments]
    for index, segment in enumerate(segments):
        labels = (t.label for t in segment.outputs if t.role == "update")
        if updated := {inputs.get(label.removeprefix("update of ")) for label in labels}:
            for other, reader in enumerate(segments):
                if other != index and any(t.bytes and t.base in updated for t in reader.inputs):
                    needs[max(index, other)].add(min(index, other))
    return needs


class Reachability:
    """The ancestors and descendants of each step, as bit sets, with the joins made so far."""

    def __init__(self, needs: Sequence[Collection[int]]) -> None:
        """`needs` has the earlier steps that each waits for."""
        self._ancestors, self._descendants = [0] * len(needs), [0] * len(needs)
        for index, needed in enumerate(needs):
            for each in needed:
                self._ancestors[index] |= self._ancestors[each] | (1 << each)
        for index in reversed(range(len(needs))):
            for each in needs[index]:
                self._descendants[each] |= self._descendants[index] | (1 << index)

    def is_independent(self, index: int, others: Iterable[int]) -> bool:
        connected = self._ancestors[index] | self._descendants[index]
        return not any(_contains(connected, each) for each in others)

    def join(self, members: Sequence[int]) -> None:
        group = ancestors = descendants = 0
        for index in members:
            group |= 1 << index
            ancestors |= self._ancestors[index]
            descendants |= self._descendants[index]
        for index in range(len(self._ancestors)):
            if _contains(descendants, index):
                self._ancestors[index] |= ancestors | group
            if _contains(ancestors, index):
                self._descendants[index] |= descendants | group


def _contains(bit_set: int, index: int) -> bool:
    return bool((bit_set >> index) & 1)
