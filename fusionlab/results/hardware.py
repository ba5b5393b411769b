"""What times are estimated from: a GPU's figures, a kernel's counts and a product's shape."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

SECTOR_BYTES = 32  # the unit in which a GPU moves memory
WARP_SIZE = 32


@dataclass(frozen=True)
class Peaks:
    """Peak arithmetic for dense products, in GFLOP/s. None is unknown."""

    half_gflops: int | None = None  # and bfloat16, on tensor cores
    float8_gflops: int | None = None
    float4_gflops: int | None = None
    float_gflops: int | None = None  # without TF32
    double_gflops: int | None = None


@dataclass(frozen=True)
class Limits:
    """What an SM holds at once, which decides occupancy."""

    threads_per_sm: int
    blocks_per_sm: int
    shared_per_sm: int
    shared_optin: int  # the most that one block can have


@dataclass(frozen=True)
class Hardware:
    capability: tuple[int, int]
    sms: int
    sm_mhz: int
    l2_bytes: int
    peaks: Peaks = field(default_factory=Peaks)
    limits: Limits | None = None


def count_threads(grid: tuple[int, ...] | None, block: tuple[int, ...] | None) -> int:
    """Return a launch's threads, or 0 for a copy or a fill, which has no grid."""
    return prod(grid) * prod(block) if grid and block else 0


def scattered_bytes(size: int, piece: int, whole: int) -> int:
    """Return the bytes of the sectors that hold `size` bytes, in pieces all over `whole` bytes."""
    return max(size, min(size * SECTOR_BYTES // max(piece, 1), whole))


@dataclass(frozen=True)
class Work:
    """Sums over the whole grid, and then the path of a block's slowest warp."""

    slots: int  # machine instructions, each counted once for its warp
    special_slots: int = 0  # those that need the unit for special functions
    double_slots: int = 0  # those that need the unit for doubles
    float_slots: int = 0  # those that add or multiply floats
    sectors: int = 0  # that warps ask for
    l2_sectors: int = 0  # those that L1 passes on
    passes: float = 1.0  # how often a warp runs the average instruction
    resident_blocks: int = 1  # how many the GPU holds at once
    warp_slots: int = 0
    round_trips: float = 0.0  # to memory, one after another
    barriers: float = 0.0
    grid_syncs: int = 0
    final_trips: int = 0  # round trips after the last of those


@dataclass(frozen=True)
class Sample:
    instructions: int
    work: Work
    spreads: tuple[float | None, ...]  # for each parameter: bytes of sectors for each byte used


@dataclass(frozen=True)
class Product:
    """`batch` products of m × k by k × n."""

    dtype: str
    batch: int
    m: int
    n: int
    k: int
    is_rough: bool = False  # no measurement is of its kind of kernel


@dataclass(frozen=True)
class Attention:
    dtype: str
    heads: int  # over the whole batch
    key_heads: int
    queries: int
    keys: int
    head_size: int
    is_causal: bool = False
    is_backward: bool = False

    @staticmethod
    def of(
        dtype: str, query: Sequence[int], key: Sequence[int], is_causal: bool, is_backward: bool
    ) -> "Attention":
        """Return the attention of a query and a key of these shapes."""
        heads, key_heads = prod(query[:-2]), prod(key[:-2])
        return Attention(
            dtype, heads, key_heads, query[-2], key[-2], query[-1], is_causal, is_backward
        )
