"""Translating a kernel to a C function that runs a warp, until its threads end or must wait.

The function goes through the kernel from top to bottom with a set of *active* lanes. Lanes that
jump ahead are put aside at their label, and join again there. The code between two jumps or waits
is a *run*: one loop over the lanes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from fusionlab.virtual_gpu.executor import statements
from fusionlab.virtual_gpu.executor.operation import HIDDEN_REGISTERS
from fusionlab.virtual_gpu.executor.statements import REGISTER, Code, Jump, Statement, Wait
from fusionlab.virtual_gpu.ptx import parser
from fusionlab.virtual_gpu.ptx.inlining import Symbols
from fusionlab.virtual_gpu.ptx.parser import Label, Registers

_IN_WARP = dict(enumerate(HIDDEN_REGISTERS[:3]))  # the registers that are fields of `Warp`
_LEAST_VECTOR_RUN = 8  # statements; fewer stay in the loop of the accesses around them
_LOCAL_ALIGNMENT = 16


@dataclass(frozen=True)
class _Run:
    codes: Sequence[Code]
    is_vector: bool

    @property
    def registers(self) -> set[int]:
        return {register for code in self.codes for register in code.reads | code.writes}

    @property
    def takes(self) -> set[int]:
        """The registers whose earlier values it may need."""
        taken: set[int] = set()
        for code in reversed(self.codes):
            taken = (taken | code.writes if code.is_guarded else taken - code.writes) | code.reads
        return taken


_Part = _Run | Label | Jump | Wait


def to_c(text: str, vectorize: bool = False) -> str:
    """Return the C for a module of PTX, or raise Unsupported. It defines a `Kernel kernel`."""
    module, symbols = parser.parse(text), Symbols()
    symbols.add_registers(Registers("u32", tuple(f"hidden {name}" for name in HIDDEN_REGISTERS)))
    offsets = [offset for offset, _ in symbols.add_module(module)]
    parts = list(_parts(statements.of_kernel(module, symbols), vectorize))
    types = ["u32" if each.is_predicate else each.c_type for each in symbols.registers]
    arrays = {register for part in parts if isinstance(part, _Run) for register in part.takes}
    arrays -= _IN_WARP.keys()
    kept = _live_at_waits(parts) & arrays
    places = {number: f"{'s->' if number in kept else ''}r{number}s[l]" for number in arrays}
    places |= {number: f"w->{name}[l]" for number, name in _IN_WARP.items()}
    labels = [part.name for part in parts if isinstance(part, Label)]
    waits = [part for part in parts if isinstance(part, Wait)]
    initial = ", ".join(map(str, symbols.statics.rstrip(b"\0") or b"\0"))
    stride = -(-symbols.local_bytes // _LOCAL_ALIGNMENT) * _LOCAL_ALIGNMENT
    lines = [
        '#include "kernel.h"',
        f"#define DYNAMIC_SHARED {symbols.dynamic_shared_start}",
        f"#define LOCAL ((u64)s->local + l * {stride})",
        f"static _Alignas(128) u8 statics[{len(symbols.statics) + 1}] = {{{initial}}};",
        "typedef struct {",
        "  Warp warp;",
        *(f"  u32 at_{label};" for label in labels),
        f"  _Alignas(64) u8 local[WARP_SIZE * {stride}];",
        *(f"  {types[number]} r{number}s[WARP_SIZE];" for number in sorted(kept)),
        "} State;",
        "__attribute__((flatten))" if vectorize else "",
        "static u32 step(Warp *w, u32 resume, u32 active) {",
        "  State *s = (State *)w;",
        "  u32 running = active, taken = 0;",
        *(f"  {types[number]} r{number}s[WARP_SIZE];" for number in sorted(arrays - kept)),
        "  switch (resume) {",
        *(f"    case {number}: goto resume{number};" for number in range(1, len(waits) + 1)),
        "  }",
        *_body(parts, types, places),
        "  return active;",
        "}",
        f"static const u32 offsets[] = {{{', '.join(map(str, [*offsets, 0]))}}};",
        f"static const u32 lines[] = {{0, {', '.join(str(wait.line) for wait in waits)}}};",
        "EXPORTED const Kernel kernel = {",
        "  .step = step, .statics = statics, .offsets = offsets, .lines = lines,",
        f"  .static_bytes = {len(symbols.statics)}, .shared_bytes = DYNAMIC_SHARED,",
        "  .warp_bytes = sizeof(State), .local_offset = offsetof(State, local),",
        f"  .local_bytes = {symbols.local_bytes}, .local_stride = {stride},",
        "};",
    ]
    return "\n".join(lines) + "\n"


def _parts(found: Sequence[Statement], vectorize: bool) -> Iterator[_Part]:
    """Gather code into runs. Each run makes the constants that it needs by itself."""
    constants = _constants([each for each in found if isinstance(each, Code)])
    makers = set(map(id, constants.values()))
    rest = (each for each in found if id(each) not in makers)
    for _, group in groupby(rest, lambda each: isinstance(each, Code)):
        members = list(group)
        yield from (each for each in members if not isinstance(each, Code))
        codes = [each for each in members if isinstance(each, Code)]
        for run in _runs(codes, vectorize) if codes else ():
            needed = [constants[number] for number in sorted(run.takes & constants.keys())]
            yield _Run([*needed, *run.codes], run.is_vector)


def _constants(codes: Sequence[Code]) -> dict[int, Code]:
    """Return the code for each register that gets one value, such as a number or a parameter."""
    writes = Counter(register for code in codes for register in code.writes)
    return {
        register: code
        for code in codes
        if code.is_vector and not code.reads and len(code.writes) == 1
        for register in code.writes
        if writes[register] == 1 and register not in _IN_WARP
    }


def _runs(codes: Sequence[Code], vectorize: bool) -> Iterator[_Run]:
    scalar: list[Code] = []
    for is_vector, group in groupby(codes, lambda code: vectorize and code.is_vector):
        members = list(group)
        if is_vector and len(members) >= min(_LEAST_VECTOR_RUN, len(codes)):
            yield from [_Run(scalar, False)] if scalar else []
            yield _Run(members, True)
            scalar = []
        else:
            scalar += members
    if scalar:
        yield _Run(scalar, False)


def _body(parts: Sequence[_Part], types: Sequence[str], places: dict[int, str]) -> Iterator[str]:
    resume = 0
    for part in parts:
        if isinstance(part, _Run):
            yield from _loop(part, types, places)
        elif isinstance(part, Label):
            yield f"{part.name}: active |= s->at_{part.name}; s->at_{part.name} = 0;"
        elif isinstance(part, Wait):
            resume += 1
            going = f"executor_wait(w, active, {part.status}, {resume})"
            yield f"if (active) {{ running ^= active; active = {going}; running |= active; }}"
            yield f"if (!running) return 0; resume{resume}:;"
        else:
            yield f"taken {'&=' if part.is_conditional else '='} active; active ^= taken;"
            yield f"s->at_{part.target} |= taken;"
            if part.meanwhile_at:
                back = (
                    f"s->at_{part.meanwhile_at} |= active; active = taken = 0; goto {part.target};"
                )
                yield f"if (taken) {{ {back} }}"
            yield "taken = 0;"


def _loop(run: _Run, types: Sequence[str], places: dict[int, str]) -> Iterator[str]:
    """Yield a run's loop. A vector run computes all lanes, and keeps the active ones' results."""
    if not run.is_vector:
        yield "EACH_LANE(active) {"
        yield from (f"  {types[n]} r{n};" for n in sorted(run.registers - places.keys()))
        for code in run.codes:
            yield "  " + REGISTER.sub(
                lambda found: places.get(int(found[1]), f"r{found[1]}") + (found[2] or ""),
                code.text,
            )
    else:
        yield "if (active) ALL_LANES {"
        yield from (f"  {types[n]} r{n} = {places.get(n, 0)};" for n in sorted(run.registers))
        yield from (f"  {code.text}" for code in run.codes)
        for n in sorted({n for code in run.codes for n in code.writes} & places.keys()):
            yield f"  {places[n]} = active >> l & 1 ? r{n} : {places[n]};"
    yield "}"


def _live_at_waits(parts: Sequence[_Part]) -> set[int]:
    """Return the registers that a warp must keep while it waits. All warps share the others."""
    kept: set[int] = set()
    live_at: dict[str, set[int]] = {}
    effects = {id(each): (each.registers, each.takes) for each in parts if isinstance(each, _Run)}
    changed = True
    while changed:
        changed = False
        live: set[int] = set()
        for part in reversed(parts):
            if isinstance(part, _Run):
                used, taken = effects[id(part)]
                live = live - used | taken
            elif isinstance(part, Jump):
                live = live_at.get(part.target, set()) | (live if part.is_conditional else set())
            elif isinstance(part, Wait):
                kept |= live
            elif live_at.get(part.name) != live:
                live_at[part.name], changed = live, True
        kept |= live
    return kept
