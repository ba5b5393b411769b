"""Reads a folder of times from real GPUs, and pairs each time with the model for it."""

import csv
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from fusionlab.analysis.times import kernels, peaks, products, segments
from fusionlab.analysis.times.architectures import Speeds, nearest
from fusionlab.results import saved
from fusionlab.results.answers import BaselineOp
from fusionlab.results.result import Gpu
from fusionlab.virtual_gpu import table

ELEMENTWISE, NORMS = "memory-bound: elementwise", "memory-bound: ATen's softmax and layer norm"
NARROW, FLOAT = "repeated 16-bit products", "repeated float products"
BEST_ATTENTION = "attention: the best kernel"
TRACED, OTHER_TRACED = "traced products", "other traced products"
TRACED_ELEMENTWISE = "traced elementwise kernels"
GENERATED, BY_ATEN = "saved runs: generated kernels", "saved runs: ATen's kernels"
PRODUCTS, ATTENTION = "saved runs: products", "saved runs: attention"
NEGLIGIBLE_BYTES = 100_000
GPUS = {
    name: Gpu(name, True, row.title, row.peak_gb_s, row.hardware)
    for name, row in table.load().items()
}


@dataclass(frozen=True)
class Row:
    kind: str
    gpu: Gpu
    us: float
    key: int  # equal for equal shapes, so that no twin of a scored row is fitted
    model: Callable  # from a GPU's speeds to an estimate
    may_be_in_l2: bool = False  # the estimate is for a cold L2, so such a row is not fitted

    @property
    def capability(self):
        return nearest(self.gpu.hardware.capability)

    def estimate(self, architecture):
        return self.model(Speeds(self.gpu.hardware, self.gpu.peak_gb_s, architecture))


def rows(folder):
    for name, describe in DESCRIBERS.items():
        if (folder / name).exists():
            yield from of_table(folder / name, describe)
    for file in sorted(folder.glob("*.json")):
        for result in saved.load(file).results:
            yield from of_result(result)


def key_of(shape):
    return zlib.crc32(str(shape).encode())


def of_table(file, describe):
    for cells in csv.DictReader(file.read_text().splitlines()):
        sizes = {name: int(cell) for name, cell in cells.items() if cell.isdecimal()}
        sizes.pop("us", None)
        key = key_of([size for name, size in sizes.items() if name != "bytes"])
        (kind, model), gpu = describe(cells, sizes), GPUS[cells["gpu"]]
        may_be_in_l2 = NEGLIGIBLE_BYTES < sizes.get("bytes", 0) <= gpu.hardware.l2_bytes
        yield Row(kind, gpu, float(cells["us"]), key, model, may_be_in_l2)


def of_result(result):
    """Yield each segment that has an estimate, and a measured time for all its launches."""
    for segment in result.segments if result.gpu.hardware else ():
        times = [launch.us for launch in segment.launches]
        if times and all(times) and segment.time and segment.time.us:
            model = partial(segments.of_segment, segment, result.program)
            key = key_of([segment.scheduler, segment.bytes])
            if kind := kind_of(segment):
                yield Row(kind, result.gpu, sum(times), key, model)


def kind_of(segment):
    """Return a segment's kind, or None for a generated kernel that has no counts."""
    if segments.is_library(segment):
        return ATTENTION if any(op.op.startswith("sdpfa") for op in segment.ops) else PRODUCTS
    if not segment.is_generated:
        return BY_ATEN
    return GENERATED if any(launch.work for launch in segment.launches) else None


def memory_bound(cells, sizes):
    is_norm = cells["op"] in ("softmax", "layer_norm")

    def model(speeds):
        found = kernels.from_bytes(sizes["bytes"], "reduction" if is_norm else "pointwise", speeds)
        return found.at_least(peaks.memory_us(sizes["bytes"], speeds))

    return NORMS if is_norm else ELEMENTWISE, model


def repeated_product(cells, sizes):
    shape = products.Product(cells["dtype"], **sizes)
    return FLOAT if shape.dtype == "float" else NARROW, partial(products.repeated_product, shape)


def traced_product(kind, cells, sizes):
    return kind, partial(products.product, products.Product(cells["dtype"], **sizes))


def traced_elementwise(cells, sizes):
    op = BaselineOp("add", sizes["bytes"], kernels=1, library_calls=0)
    return TRACED_ELEMENTWISE, lambda speeds: segments.of_baseline([op], None, speeds)[0]


def attention(cells, sizes):
    heads, key_heads = (sizes["batch"] * sizes[name] for name in ("heads", "kv_heads"))
    lengths = sizes["tokens"], sizes["tokens"], sizes["head_size"]
    shape = products.Attention("bfloat16", heads, key_heads, *lengths, is_causal=True)

    def model(speeds):
        best = products.best_attention(shape, speeds)
        return replace(products.attention(shape, speeds), us=best.us)

    return BEST_ATTENTION, model


DESCRIBERS = {
    "memory-bound.csv": memory_bound,
    "products.csv": repeated_product,
    "attention.csv": attention,
    "products-traced.csv": partial(traced_product, TRACED),
    "products-independent.csv": partial(traced_product, OTHER_TRACED),
    "elementwise-traced.csv": traced_elementwise,
}
