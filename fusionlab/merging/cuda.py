"""Writing the CUDA of one launch: several of nvFuser's kernels in one, or one of them alone."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from pathlib import Path

from fusionlab.analysis.occupancy import divided_up, rounded_up
from fusionlab.formatting import format_ranges
from fusionlab.results.merged import (
    DISPATCHER,
    SHARED_ALIGNMENT,
    KernelStep,
    Merge,
    Parameter,
    Sizes,
)

_MAX_COMPARISONS = 4  # in a row; more members are found by halving
_DYNAMIC_SHARED = re.compile(r"(alignas\(\d+\) )?extern __shared__ char array\[\];")
_VARIABLE = re.compile(r"(?<![\w.])[Tidfb]\d+\b")
_NEEDS_NO_INDICES = re.compile(r"nvfuser_(pointwise|resize)_")  # within nvFuser's headers


@dataclass(frozen=True)
class Job:
    """One of nvFuser's launches."""

    segment: int
    step: KernelStep
    pack: int = 1

    @property
    def blocks(self) -> int:
        return divided_up(prod(self.step.grid), self.pack)


@dataclass(frozen=True)
class Source:
    """One launch of a module. Its arguments are 8 bytes for each parameter of each job."""

    name: str
    text: str
    jobs: tuple[Job, ...]  # in the order of their blocks and their arguments
    grid: Sizes
    block: Sizes
    shared_bytes: int
    options: tuple[str, ...]


def alone(job: Job) -> Source:
    """Return a kernel that keeps its own launch, indices and registers."""
    step, name = job.step, f"segment_{job.segment}"
    parts = [
        _headers(step.headers, "headers"),
        _member(0, [job], "headers", step.body, "0", ""),
        "struct Arguments { headers::nvf::member0::Arguments of0[1]; };",
        f"{DISPATCHER} void {step.attributes}{name}(const __grid_constant__ Arguments all) {{\n"
        "  headers::nvf::member0::run(all.of0);\n}\n",
    ]
    text = "\n".join(parts)
    return Source(name, text, (job,), step.grid, step.block, step.shared_bytes, step.options)


def merged(name: str, jobs: Sequence[Job], merge: Merge) -> Source:
    """Return one kernel that does all these jobs, and finds each by the block's index."""
    alike = defaultdict(list)
    # Those with few blocks start first, as they end last where they wait for memory.
    for job in sorted(jobs, key=lambda job: job.blocks):
        alike[_code_of(job.step)].append(job)
    members = list(alike.values())
    indices = Path(__file__).with_name("indices.cuh").read_text(encoding="utf-8")
    parts = [f"constexpr unsigned BLOCK = {merge.threads};\n{indices}"]
    shared_copies, fields, calls, start = set[int](), [], [], 0
    for number, own in enumerate(members):
        step = own[0].step
        place = f"headers{number}"
        if _NEEDS_NO_INDICES.match(step.name) and "block_sync" not in step.body:
            place = f"shared_headers{step.headers}"
            if step.headers not in shared_copies:
                parts.append(
                    f"#define MEMBER Shared\n{_headers(step.headers, place)}#undef MEMBER\n"
                )
                shared_copies.add(step.headers)
        parts.append(_with_virtual_indices(number, own, place, start))
        start += sum(job.blocks for job in own)
        parts.append(f"namespace member{number} = {place}::nvf::member{number};\n")
        fields.append(f"  member{number}::Arguments of{number}[{len(own)}];\n")
        segments = format_ranges("segment", (job.segment for job in own))
        calls.append((start, f"member{number}::run(all.of{number});  // {segments}"))
    ordered = tuple(job for own in members for job in own)
    size = 8 * sum(len(job.step.parameters) for job in ordered)
    parts += [
        f"#undef blockIdx\n\nstruct Arguments {{\n{''.join(fields)}}};",
        f'static_assert(sizeof(Arguments) == {size}, "the launcher packs them otherwise");\n',
        f"{DISPATCHER} void {name}(const __grid_constant__ Arguments all) {{",
        *_dispatch(calls, "  "),
        "}\n",
    ]
    shared = max(_slot_bytes(own) * own[0].pack for own in members)
    options = [each for each in jobs[0].step.options if not each.startswith("--maxrregcount")]
    options.append(f"--maxrregcount={merge.max_registers}")
    shape = (start, 1, 1), (merge.threads, 1, 1), shared
    return Source(name, "\n".join(parts), ordered, *shape, tuple(options))


def _code_of(step: KernelStep) -> tuple[object, ...]:
    """Return what two launches must share to share code: all but the numbers in names."""
    names: dict[str, int] = {}
    text = _signature(step.parameters) + step.helpers + step.body
    text = _VARIABLE.sub(lambda name: f"#{names.setdefault(name[0], len(names))}", text)
    return step.headers, step.block, step.shared_bytes, text


def _slot_bytes(jobs: Sequence[Job]) -> int:
    return rounded_up(jobs[0].step.shared_bytes, SHARED_ALIGNMENT)


def _headers(copy: int, place: str) -> str:
    return f'namespace {place} {{\n#define COPY {copy}\n#include "nvfuser.cuh"\n#undef COPY\n}}\n'


def _with_virtual_indices(number: int, jobs: Sequence[Job], place: str, start: int) -> str:
    step, name = jobs[0].step, f"Member{number}"
    firsts = list(accumulate((job.blocks for job in jobs[:-1]), initial=start))
    grids = zip(*(job.step.grid for job in jobs), strict=True)
    (first, *grid), table = _columns([tuple(firsts), *grids], f"launches{number}", folds=True)
    x, y, z = step.block
    half = (1 << (len(jobs) - 1).bit_length()) // 2
    body = _DYNAMIC_SHARED.sub("char* array = ::Virtual<MEMBER>::shared();", step.body)
    start_job = "  ::Virtual<MEMBER>::exit_if_idle();\n"
    return (
        (f"__constant__ const unsigned {table};\n" if table else "") + f"struct {name} {{\n"
        f"  static constexpr unsigned X = {x}, Y = {y}, Z = {z}, PACK = {jobs[0].pack}, "
        f"SHARED = {_slot_bytes(jobs)}, JOBS = {len(jobs)}, HALF = {half};\n"
        f"  static unsigned first(unsigned job) {{ return {first}; }}\n"
        f"  static dim3 grid(unsigned job) {{ return dim3({', '.join(grid)}); }}\n"
        "};\n"
        f"#define MEMBER {name}\n"
        + ("" if place.startswith("shared") else _headers(step.headers, place))
        + _member(number, jobs, place, body, "::Virtual<MEMBER>::job()", start_job)
        + "#undef MEMBER\n"
    )


def _member(number: int, jobs: Sequence[Job], place: str, body: str, job: str, start: str) -> str:
    """Return nvFuser's kernel as a function, and one that calls it with a job's arguments.

    Sizes and strides are in a table that the compiler cannot fold, so the code stays nvFuser's.
    """
    parameters = jobs[0].step.parameters
    rows = [[size for each in job.step.parameters for size in each.sizes or ()] for job in jobs]
    cells, table = _columns(list(zip(*rows, strict=True)), "sizes", folds=False)
    sizes = iter(cells)

    def argument(each: Parameter) -> str:
        if each.sizes is None:
            return f"a.{each.name}"
        return "{" + ", ".join([f"a.{each.name}", *(next(sizes) for _ in each.sizes)]) + "}"

    fields = " ".join(f"alignas(8) {_field_type(each)} {each.name};" for each in parameters)
    return (
        f"namespace {place}::nvf::member{number} {{\n{jobs[0].step.helpers}"
        f"__forceinline__ void body({_signature(parameters)}) {body}\n"
        + (f"__constant__ nvfuser_index_t {table};\n" if table else "")
        + f"struct Arguments {{ {fields} }};\n"
        f"__forceinline__ void run(const Arguments* of) {{\n{start}"
        f"  const unsigned job = {job};\n"
        "  const Arguments& a = of[job];\n"
        "  body(" + ",\n       ".join(map(argument, parameters)) + ");\n}\n}\n"
    )


def _signature(parameters: Sequence[Parameter]) -> str:
    return ", ".join(f"{each.type} {each.name}" for each in parameters)


def _field_type(parameter: Parameter) -> str:
    element = re.fullmatch(r"Tensor<(.*?)(, \d+)+>", parameter.type)
    return f"{element[1]}*" if element else parameter.type


def _columns(columns: Sequence[Sizes], table: str, folds: bool) -> tuple[list[str], str]:
    """Return an expression for each column's number in a job, and the table that those read."""
    kept = list(dict.fromkeys(each for each in columns if not folds or len(set(each)) > 1))
    cells = [f"{table}[job][{kept.index(c)}]" if c in kept else str(c[0]) for c in columns]
    rows = ", ".join("{" + ", ".join(map(str, row)) + "}" for row in zip(*kept, strict=True))
    return cells, f"{table}[][{len(kept)}] = {{{rows}}}" if kept else ""


def _dispatch(calls: Sequence[tuple[int, str]], indent: str) -> Iterator[str]:
    """Yield the lines that pick a member's call. Each comes after the end of its blocks."""
    if len(calls) > _MAX_COMPARISONS:
        middle = len(calls) // 2
        yield f"{indent}if (blockIdx.x < {calls[middle - 1][0]}) {{"
        yield from _dispatch(calls[:middle], indent + "  ")
        yield f"{indent}}}"
        yield from _dispatch(calls[middle:], indent)
        return
    for end, call in calls[:-1]:
        yield f"{indent}if (blockIdx.x < {end}) return {call}"
    yield f"{indent}return {calls[-1][1]}"
