"""Loads, stores, atomics, asynchronous copies, and converting addresses."""

from fusionlab.virtual_gpu.executor.operation import (
    BITS,
    BYTES,
    FLOATS,
    INTEGERS,
    Handler,
    Operation,
    c_type,
)
from fusionlab.virtual_gpu.ptx.parser import Address, Operand, VectorOperand, bits

SHARED = ("shared", "shared::cta", "shared::cluster")
SCOPES = ("cta", "cluster", "gpu", "sys")
ORDERS = ("relaxed", "acquire", "release", "acq_rel")
_SPACES = ("global", "local", "const", "param", "param::entry", "param::func", *SHARED)
_PREFETCH_SIZES = ("L2::64B", "L2::128B", "L2::256B")
_CACHE_HINTS = (
    ("ca", "cg", "cs", "lu", "cv", "wb", "wt"),
    ("nc",),
    ("L1::evict_normal", "L1::evict_first", "L1::evict_last", "L1::no_allocate"),
    _PREFETCH_SIZES,
)
_TYPES = (*BYTES, *BITS, *INTEGERS, *FLOATS)
_ATOMIC = {
    "add": "old + {0}",
    "min": "MIN(old, {0})",
    "max": "MAX(old, {0})",
    "and": "old & {0}",
    "or": "old | {0}",
    "xor": "old ^ {0}",
    "inc": "old >= {0} ? 0 : old + 1",
    "dec": "old == 0 || old > {0} ? {0} : old - 1",
    "exch": "{0}",
    "cas": "old == {0} ? {1} : old",
}
_FLUSHED_SUM = "FLUSH_F32(FLUSH_F32(old) + FLUSH_F32({0}))"
_FENCE = "__atomic_thread_fence(__ATOMIC_SEQ_CST);"
_ODD_BULK = "a bulk copy's size is no multiple of 16 bytes"
_RANKS = ("1d", "2d", "3d", "4d", "5d")


def _space(op: Operation) -> str | None:
    """Take the state space, without the scope that its name may end in. None is generic."""
    space = op.take(*_SPACES)
    return space and space.partition("::")[0]


def _is_ordered(op: Operation) -> bool:
    """Take the modifiers on caches and on order, and tell if other threads may be waited for."""
    for choices in _CACHE_HINTS:
        op.take(*choices)
    op.take(*SCOPES)
    return op.take("weak", "volatile", *ORDERS) not in (None, "weak")


def _elements(op: Operation, operand: Operand) -> tuple[Operand, ...]:
    count = int((op.take("v2", "v4", "v8") or "v1")[1])
    elements = operand.items if isinstance(operand, VectorOperand) else (operand,)
    if len(elements) != count:
        raise op.unsupported()
    return elements


def _load(op: Operation) -> str:
    to, source = op.unpack(2)
    type, elements, is_ordered = op.type(_TYPES), _elements(op, to), _is_ordered(op)
    pointer = op.pointer(source, _space(op), len(elements) * bits(type) // 8, "LOAD")
    code = f"{c_type(type)} *from = {pointer};"
    code += "".join(op.write(each, type, f"from[{i}]") for i, each in enumerate(elements))
    return f"{code} w->polled = (u64)from; {_FENCE}" if is_ordered else code


def _store(op: Operation) -> str:
    signals = bool(op.take("async"))
    to, source, *barrier = op.unpack(3 if signals else 2)
    access = "SIGNAL" if op.take("release") else "STORE"  # nvFuser's work buffers are volatile
    type, elements = op.type(_TYPES), _elements(op, source)
    is_ordered, size = _is_ordered(op) or access == "SIGNAL", len(elements) * bits(type) // 8
    code = f"{c_type(type)} *to = {op.pointer(to, _space(op), size, access)};"
    code += "".join(f"to[{i}] = {op.read(each, type)};" for i, each in enumerate(elements))
    if signals:
        op.need("mbarrier::complete_tx::bytes")
        code += f"executor_arrive(w, {op.pointer(barrier[0], 'shared', 8, 'SIGNAL')}, 0, -{size});"
    return f"{_FENCE} {code}" if is_ordered else code


def _atomic(op: Operation) -> str:
    how = op.need(*_ATOMIC)
    type = op.type(FLOATS + INTEGERS if how == "add" else INTEGERS + BITS)
    count = (3 if how == "cas" else 2) + (op.name == "atom")
    to, place, *sources = op.unpack(count) if op.name == "atom" else ("_", *op.unpack(count))
    op.take(*ORDERS)
    op.take(*SCOPES)
    space = _space(op)
    # nvFuser's "magic zero" is an atomic in shared memory. As a signal, it would hide races.
    access = "ATOMIC" if space == "shared" else "SIGNAL"
    formula = _FLUSHED_SUM if type == "f32" and space != "shared" else _ATOMIC[how]
    new = formula.format(*(op.read(source, type) for source in sources))
    swap = "__atomic_compare_exchange(at, &old, &new, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)"
    return (
        f"{c_type(type)} *at = {op.pointer(place, space, bits(type) // 8, access)}, "
        f"old = *at, new; do new = {new}; while (!{swap});"
        f"executor_after_atomic(w, at, new != old);{op.write(to, type, 'old')}"
    )


def _convert_address(op: Operation) -> str:
    """Convert to or from a generic address. Only shared addresses are not the host's own."""
    type, sign, space = op.type(("u64",)), "-" if op.take("to") else "+", op.need(*_SPACES)
    to, source = op.unpack(2)
    shift = f" {sign} (u64)w->block->shared" if space in SHARED else ""
    return op.write(to, type, op.read(source, type) + shift)


def _map_address(op: Operation) -> str:
    op.need("shared::cluster")
    type = op.type(("u32", "u64"))
    to, address, rank = op.unpack(3)
    return op.write(to, type, f"in_block({op.read(address, 'u32')}, {op.read(rank, 'u32')})")


def _fence(op: Operation) -> str:
    if op.take("proxy"):  # asynchronous copies end at once, so there is nothing to order
        op.need("async")
        op.take("global", *SHARED)
        return ""
    op.take("mbarrier_init")
    op.take("sc", *ORDERS)
    op.need("gl", *SCOPES)
    return _FENCE


def _copy(op: Operation) -> str:
    """Copy for cp.async or for TMA. Each copy ends at once, so a wait for one does nothing."""
    op.need("async")
    is_bulk = op.take("bulk")
    if op.take("commit_group", "wait_group", "wait_all"):
        if is_bulk:
            op.take("read")
        return ""
    is_load = op.need("global", *SHARED) != "global"
    op.need(*(["global"] if is_load else SHARED))
    if not is_bulk:
        return _small_copy(op)
    op.need("mbarrier::complete_tx::bytes" if is_load else "bulk_group")
    code = _tile_copy(op, is_load) if op.take("tensor") else _bulk_copy(op, is_load)
    if not is_load:
        return code
    return (
        f"{code} executor_arrive(w, {op.pointer(op.operands[-1], 'shared', 8, 'SIGNAL')}, 0, -n);"
    )


def _small_copy(op: Operation) -> str:
    """Copy 4, 8 or 16 bytes. A last operand skips the source, or says how much of it there is."""
    op.need("ca", "cg")
    op.take(*_PREFETCH_SIZES)
    to, source, size, *last = op.unpack(3, 4)
    given = "n"
    if last and op.is_predicate(last[0]):
        given = f"{op.read(last[0], 'pred')} ? 0 : n"
    elif last:
        given = f"MIN({op.read(last[0], 'u32')}, n)"
    return (
        f"u32 n = {op.read(size, 'u32')}, given = {given};"
        f"void *to = memset({op.pointer(to, 'shared', 'n', 'STORE')}, 0, n);"
        f"if (given) memcpy(to, {op.pointer(source, 'global', 'given', 'LOAD')}, given);"
    )


def _bulk_copy(op: Operation, is_load: bool) -> str:
    to, source, size, *_ = op.unpack(4 if is_load else 3)
    to_space, source_space = ("shared", "global") if is_load else ("global", "shared")
    return (
        f"u32 n = {op.read(size, 'u32')};"
        f'if (n % 16) executor_abort(w, l, "{_ODD_BULK}", {op.line});'
        f"if (n) memcpy({op.pointer(to, to_space, 'n', 'STORE')}, "
        f"{op.pointer(source, source_space, 'n', 'LOAD')}, n);"
    )


def _tile_copy(op: Operation, is_load: bool) -> str:
    op.take("tile")
    rank = int(op.need(*_RANKS)[0])
    shared, tile = op.unpack(3)[:2] if is_load else op.unpack(2)[::-1]
    if not isinstance(tile, Address) or len(tile.coordinates) != rank:
        raise op.unsupported()
    corner = ", ".join(op.read(each, "s32") for each in tile.coordinates)
    return (
        f"u32 n = executor_copy_tile(w, l, {op.address(tile)}, (s32[]){{{corner}}}, "
        f"{op.address(shared)}, {'LOAD' if is_load else 'STORE'}, {op.line});"
    )


TABLE: dict[str, Handler] = {
    "ld": _load,
    "st": _store,
    **dict.fromkeys(["atom", "red"], _atomic),
    "cvta": _convert_address,
    "mapa": _map_address,
    **dict.fromkeys(["membar", "fence"], _fence),
    "cp": _copy,
}
