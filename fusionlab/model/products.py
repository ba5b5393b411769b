"""The shapes of matrix products and of attention."""

from dataclasses import dataclass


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
