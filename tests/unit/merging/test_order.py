"""The order of a trace's steps."""

from functools import partial
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from fusionlab.analysis.dependencies import Reachability
from fusionlab.merging import order
from fusionlab.results.merged import AtenStep, Merge

buffers = st.frozensets(st.integers(0, 7), max_size=2)
steps = st.lists(st.builds(partial(AtenStep, "op", (), {}, None), buffers, buffers), max_size=9)


def clash(a, b):
    return bool(a.writes & (b.reads | b.writes) or a.reads & b.writes)


@given(steps, st.data())
def test_steps_that_share_a_written_buffer_keep_their_order(steps, data):
    segments = {i: i for i in range(len(steps)) if data.draw(st.booleans())}
    needs = order.needs_of_segments(steps, segments)
    paths, members = Reachability([needs.get(i, ()) for i in range(len(steps))]), []
    for index in segments:
        members += [index] if paths.is_independent(index, members) else []
    merges = [Merge(tuple(members), (), 0, 0, 0)] if members else []
    groups = order.launch_order(steps, segments, merges)
    place = {index: number for number, group in enumerate(groups) for index in group}
    assert sorted(place) == list(range(len(steps)))
    assert len({place[index] for index in members}) <= 1
    for earlier, later in combinations(range(len(steps)), 2):
        assert place[earlier] < place[later] or not clash(steps[earlier], steps[later])
