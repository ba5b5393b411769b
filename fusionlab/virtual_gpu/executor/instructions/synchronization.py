"""Barriers of warps, blocks and clusters, exchanges within a warp, and other waits."""

from fusionlab.virtual_gpu.executor.instructions.memory import ORDERS, SCOPES, SHARED
from fusionlab.virtual_gpu.executor.operation import MEMBERS, OTHER, VALUE, Handler, Operation
from fusionlab.virtual_gpu.ptx.parser import Operand

# A warp's lanes get back the ballot as VALUE, and the lanes that took part as MEMBERS.
_VOTES = {
    "all": f"{VALUE} == {MEMBERS}",
    "any": f"{VALUE} != 0",
    "uni": f"!{VALUE} || {VALUE} == {MEMBERS}",
    "ballot": VALUE,
}
# A barrier's threads get back how many voted yes as VALUE, and how many arrived as OTHER.
_TALLIES = {"popc": VALUE, "and": f"{VALUE} == {OTHER}", "or": f"{VALUE} != 0"}


def _meet_warp(op: Operation, mask: Operand, value: str = "0", source: str = "BALLOT") -> str:
    """Return the C that offers a value to the lanes of a mask, and waits for one of theirs."""
    given = f"{MEMBERS} = {op.read(mask, 'u32')}; {VALUE} = {value}; {OTHER} = {source};"
    return given + op.wait("AT_WARP")


def _barrier(op: Operation) -> str:
    if op.take("warp"):
        op.need("sync")
        return _meet_warp(op, op.unpack(1)[0])
    op.take("aligned")
    if op.take("cluster"):
        op.take(*ORDERS)
        arrives = op.need("arrive", "wait") == "arrive"
        return "executor_arrive_at_cluster(w, l);" if arrives else op.wait("AT_CLUSTER")
    op.take("cta")
    how = op.need("sync", "arrive", "red")
    if how != "red":
        status = "PASSES_BARRIER" if how == "arrive" else "AT_BARRIER"
        return _arrival(op, op.unpack(1, 2), "0") + op.wait(status)
    to, *barrier, vote = op.unpack(3, 4)
    tally, type = _TALLIES[op.need(*_TALLIES)], op.type(("u32", "pred"))
    arrival = _arrival(op, tuple(barrier), op.read(vote, "pred"))
    return arrival + op.wait("AT_BARRIER") + op.write(to, type, tally)


def _arrival(op: Operation, barrier: tuple[Operand, ...], vote: str) -> str:
    count = op.read(barrier[1], "u32") if len(barrier) > 1 else "ALL_THREADS"
    return f"{MEMBERS} = {op.read(barrier[0], 'u32')}; {OTHER} = {count}; {VALUE} = {vote};"


def _shuffle(op: Operation) -> str:
    op.need("sync")
    mode, type = op.need("up", "down", "bfly", "idx"), op.type(("b32",))
    results, value, b, c, mask = op.unpack(5)
    to, in_range = op.both(results)
    source = f"source_lane(l, {mode.upper()}, {op.read(b, type)}, {op.read(c, type)})"
    return (
        f"int from = {source};"
        + _meet_warp(op, mask, op.read(value, type), "from < 0 ? l : from")
        + op.write(in_range, "pred", f"{source} >= 0")
        + op.write(to, type, VALUE)
    )


def _vote(op: Operation) -> str:
    op.need("sync")
    how = op.need(*_VOTES)
    type = op.type(("b32",) if how == "ballot" else ("pred",))
    to, vote, mask = op.unpack(3)
    return _meet_warp(op, mask, op.read(vote, "pred")) + op.write(to, type, _VOTES[how])


def _elect(op: Operation) -> str:
    op.need("sync")
    results, mask = op.unpack(2)
    to, is_elected = op.both(results)
    return (
        f"{_meet_warp(op, mask)} u32 first = __builtin_ctz({MEMBERS});"
        + op.write(to, "u32", "first")
        + op.write(is_elected, "pred", "l == first")
    )


def _mbarrier(op: Operation) -> str:
    how = op.need("init", "inval", "arrive", "expect_tx", "test_wait", "try_wait")
    op.type(("b64",))
    op.take(*ORDERS)
    op.take(*SCOPES)
    space = "shared" if op.take(*SHARED) else None

    def at(place: Operand) -> str:
        return op.pointer(place, space, 8, "LOAD" if how.endswith("wait") else "SIGNAL")

    if how == "inval":
        return f"{at(op.unpack(1)[0])};"
    if how in ("init", "expect_tx"):
        place, count = op.unpack(2)
        if how == "init":
            return f"init_mbarrier({at(place)}, {op.read(count, 'u32')});"
        return f"executor_arrive(w, {at(place)}, 0, {op.read(count, 'u32')});"
    if how == "arrive":
        to, place, *counts = op.unpack(2, 3)
        count = op.read(counts[0], "u32") if counts else "1"
        arrivals_and_bytes = f"1, {count}" if op.take("expect_tx") else f"{count}, 0"
        return op.write(to, "u64", f"executor_arrive(w, {at(place)}, {arrivals_and_bytes})")
    op.take("parity")  # the state that an arrival returns is its phase's parity too
    to, place, phase = op.unpack(3)
    is_over = f"has_completed({at(place)}, {op.read(phase, 'u32')})"
    return op.wait("POLLING", unless=is_over) + op.write(to, "pred", is_over)


def _sleep(op: Operation) -> str:
    op.type(("u32",))
    return op.wait("SLEEPING")


def _trap(op: Operation) -> str:
    return f'executor_abort(w, l, "trap", {op.line});'


def _wait_for_grids(op: Operation) -> str:
    """Do nothing, as each launch ends before the next starts."""
    op.need("wait", "launch_dependents")
    return ""


def _set_register_count(op: Operation) -> str:
    """Do nothing, as a thread here has all the registers that it names."""
    for choices in (("inc", "dec"), ("sync",), ("aligned",), ("u32",)):
        op.need(*choices)
    return ""


TABLE: dict[str, Handler] = {
    **dict.fromkeys(["bar", "barrier"], _barrier),
    "shfl": _shuffle,
    "vote": _vote,
    "elect": _elect,
    "mbarrier": _mbarrier,
    "nanosleep": _sleep,
    "trap": _trap,
    "griddepcontrol": _wait_for_grids,
    "setmaxnreg": _set_register_count,
}
