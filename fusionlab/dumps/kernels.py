"""Parsing what nvFuser prints about a kernel: its code, figures, arguments and parameters."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fusionlab.ir.program import contiguous_strides

_CODE = re.compile(r"^=+ Codegen output for kernel: (\w+) =+$(.*?)^={30,}$", re.M | re.S)
_SCHEDULER = re.compile(r"nvfuser_(\w+?)_f\d+_")
_VECTOR = re.compile(
    r"\b(?:load(?:GlobalToLocal|LocalToGlobal|GlobalToGlobal|Generic)|cpAsync(?:Ca|Cg))"
    r"<[\w:<>]+, (?:/\*vec_size=\*/)?(\d+)"
)
_TENSOR_ARGUMENT = re.compile(
    r"shape: \[(?P<shape>[\d, ]*)\].*?pointer: (?P<address>\d+)(?:, strides: \[(?P<strides>.*?)\])?"
)
_GENERATED = "// Codegen generated code\n"
_OPTION = re.compile(
    r"(?<!\S)-(?:-std|-diag-suppress|-gpu-architecture|default-device|-fmad|-use_fast_math|D"
    r"|-maxrregcount|-ptxas-options=)\S*"
)

_PARAMETERS = re.compile(r"^=+ (\w+)[\w ]* Parameters =+$(.*?)^={30,}$", re.M | re.S)
# The launch is shown elsewhere, and the compiler's options hold paths.
_LEFT_OUT = re.compile(
    r"^Launch Parameters.*\n?|^Compile Parameters:.*?(maxrregcount = \d+).*", re.M
)


@dataclass(frozen=True)
class Kernel:
    name: str
    scheduler: str | None
    cuda: str
    vector_width: int | None
    registers: int | None
    spill_bytes: int | None
    tensor_widths: dict[str, int | None] = field(default_factory=dict)  # in its parameters' order
    parameters: tuple[str, ...] = ()

    @property
    def mangled(self) -> str:
        """The part of its mangled name that is its own."""
        return f"{len(self.name)}{self.name}"


@dataclass(frozen=True)
class KernelSource:
    headers: str  # all in the namespace nvf
    helpers: str
    attributes: str
    name: str
    parameters: tuple[tuple[str, str], ...]  # the type and the name of each
    body: str
    options: tuple[str, ...]  # of NVRTC's, those that decide the code


@dataclass(frozen=True)
class Argument:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int


@dataclass(frozen=True)
class KernelCall:
    """One run of a generated kernel. An argument that is no tensor is None."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    inputs: tuple[Argument | None, ...]
    outputs: tuple[Argument | None, ...]


def parse_kernels(text: str) -> list[Kernel]:
    found = list(_CODE.finditer(text))
    ends = [*(match.start() for match in found[1:]), len(text)]
    return [
        _kernel(match[1], match[2].strip(), text[match.end() : end])
        for match, end in zip(found, ends, strict=False)
    ]


def recompiled(kernel: Kernel, printed: str) -> Kernel:
    """Return the kernel with ptxas's last figures for it in this text, if it has any."""
    logs = [log for log in printed.split("Compiling entry function") if kernel.mangled in log]
    return _kernel(kernel.name, kernel.cuda, logs[-1]) if logs else kernel


def _kernel(name: str, cuda: str, ptxas: str) -> Kernel:
    scheduler = _SCHEDULER.match(name)
    registers, spill_bytes = ptxas_figures(ptxas)
    # A kernel that moves its data in bulk, by TMA or cp.async, has no vector width.
    unvectorized = None if re.search(r"cpAsync|cp\.async", cuda) else 1
    return Kernel(
        name=name,
        scheduler=scheduler[1] if scheduler else None,
        cuda=cuda.removeprefix(_GENERATED),
        vector_width=max(map(int, _VECTOR.findall(cuda)), default=unvectorized),
        registers=registers,
        spill_bytes=spill_bytes,
        tensor_widths=_tensor_widths(cuda),
        parameters=tuple(re.findall(r" ([A-Za-z_]\w*)(?=, |$)", cuda.partition(") {")[0])),
    )


def ptxas_figures(log: str) -> tuple[int | None, int | None]:
    """Return the registers and the spilled bytes of each thread."""
    registers = re.search(r"Used (\d+) registers", log)
    spills = [int(count) for count in re.findall(r"(\d+) bytes spill stores", log)]
    return int(registers[1]) if registers else None, max(spills, default=None)


def parse_source(text: str) -> KernelSource:
    """Take apart what NVRTC was given for a kernel: a line of options, and then the source."""
    options, _, source = text.partition("\n")
    before, _, kernel = source.rpartition("__global__ void ")
    headers, marker, helpers = before.partition(_GENERATED)
    # The headers end within their namespace, whose name has changed with nvFuser's versions.
    headers = re.sub(r"(?m)^namespace ?\w* ?{", "namespace nvf {", headers, count=1) + "}\n"
    head = re.match(r"(.*?)(\w+)\(([^()]*)\) {", kernel, re.S)
    assert head  # nvFuser's kernels all start so
    parameters = (each.rpartition(" ") for each in re.split(r", (?!\d)", head[3]) if each)
    return KernelSource(
        headers,
        helpers if marker else "",
        head[1],
        head[2],
        tuple((type, name) for type, _, name in parameters),
        kernel[head.end() - 1 : kernel.rindex("}")].rstrip(),
        tuple(_OPTION.findall(options.replace("--ptxas-options -O", "--ptxas-options=-O"))),
    )


def _tensor_widths(cuda: str) -> dict[str, int | None]:
    """Return the widest access of each parameter. One that is copied in bulk has none."""
    head, _, body = cuda.partition(") {")
    widths = dict.fromkeys(re.findall(r"\b(T\d+)\[", body), 1)
    for access in _VECTOR.finditer(body):
        arguments = body[access.end() : body.find(";", access.end())]
        for name in re.findall(r"&(T\d+)\[", arguments):
            widths[name] = max(widths[name], int(access[1]))
    return {name: widths.get(name) for name in re.findall(r"\bT\d+\b", head)}


def parse_calls(text: str) -> list[KernelCall]:
    calls = []
    for part in text.split("Launch Parameters: ")[1:]:
        head, _, rest = part.partition("\n")
        lists = rest.partition("Inputs:\n")[2].partition("Intermediate global buffers")[0]
        inputs, _, outputs = lists.partition("Outputs:\n")
        calls.append(
            KernelCall(
                _dims("Grid", head), _dims("Block", head), _arguments(inputs), _arguments(outputs)
            )
        )
    return calls


def _dims(which: str, text: str) -> tuple[int, ...]:
    """Return the sizes of the grid or the block. nvFuser prints an unused one as -1."""
    return tuple(abs(int(size)) for size in re.findall(rf"{which}Dim\.[xyz] = (-?\d+)", text))


def _arguments(text: str) -> tuple[Argument | None, ...]:
    return tuple(_argument(line) for line in text.splitlines() if line.strip())


def _argument(line: str) -> Argument | None:
    if not (match := _TENSOR_ARGUMENT.search(line)):
        return None
    shape, strides = _numbers(match["shape"]), _numbers(match["strides"] or "")
    if len(strides) != len(shape):
        strides = contiguous_strides(shape)
    return Argument(shape, strides, int(match["address"]))


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def scheduler_parameters(printed: str, schedulers: Sequence[str]) -> list[str | None]:
    """Return the parameters that each of these schedulers chose. They are in running order.

    The segmenter may print some on its way, so the last ones of each kind count.
    """
    blocks = defaultdict(list)
    for kind, text in _PARAMETERS.findall(printed):
        lines = _LEFT_OUT.sub(r"\1", text).splitlines()
        blocks[kind.lower()].append("\n".join(filter(None, map(str.rstrip, lines))))
    kinds = ["reduction" if "persistent" in name else name for name in schedulers]
    last = {
        kind: iter(blocks[kind][-kinds.count(kind) :])
        for kind in kinds
        if len(blocks[kind]) >= kinds.count(kind)
    }
    return [next(last[kind]) if kind in last else None for kind in kinds]
