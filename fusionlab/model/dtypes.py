"""One name for each element type, and what torch, nvFuser and CUDA call it."""

from dataclasses import dataclass
from difflib import get_close_matches

from fusionlab.errors import UsageError, unknown


@dataclass(frozen=True)
class Spelling:
    name: str
    nvfuser: str
    torch: str
    cuda: str
    bits: int


_TABLE = (
    Spelling("half", "Half", "float16", "__half", 16),
    Spelling("bfloat16", "BFloat16", "bfloat16", "__bfloat", 16),
    Spelling("float", "Float", "float32", "float", 32),
    Spelling("double", "Double", "float64", "double", 64),
    Spelling("bool", "Bool", "bool", "bool", 8),
    Spelling("int32", "Int32", "int32", "int", 32),
    Spelling("int64", "Int", "int64", "int64_t", 64),
    Spelling("uint64", "UInt64", "uint64", "uint64_t", 64),
    Spelling("index", "Index", "", "nvfuser_index_t", 64),
    Spelling("complex64", "ComplexFloat", "complex64", "std::complex<float>", 64),
    Spelling("complex128", "ComplexDouble", "complex128", "std::complex<double>", 128),
    Spelling("float8_e4m3fn", "Float8_e4m3fn", "float8_e4m3fn", "__e4m3", 8),
    Spelling("float8_e5m2", "Float8_e5m2", "float8_e5m2", "__e5m2", 8),
    Spelling("float8_e8m0fnu", "Float8_e8m0fnu", "float8_e8m0fnu", "__e8m0", 8),
    Spelling("float4_e2m1fn", "Float4_e2m1fn", "", "__e2m1", 4),
    Spelling("float4_e2m1fn_x2", "Float4_e2m1fn_x2", "float4_e2m1fn_x2", "__e2m1_x2", 8),
    Spelling("null", "Null", "", "", 0),
)
BY_NAME = {row.name: row for row in _TABLE}
BY_NVFUSER = {row.nvfuser: row for row in _TABLE}
BY_TORCH = {row.torch: row for row in _TABLE if row.torch}
BY_CUDA = {row.cuda: row for row in _TABLE if row.cuda}

FLOATING = ("half", "bfloat16", "float", "double")
INTEGER = ("int32", "int64", "uint64", "index")
_ALIASES = {"fp16": "half", "bf16": "bfloat16", "fp32": "float", "fp64": "double"}


def parse(text: str) -> str:
    """The name of the dtype that a user wrote, in any of its usual spellings."""
    spellings = {row.name: row.name for row in BY_TORCH.values()}
    spellings |= {torch: row.name for torch, row in BY_TORCH.items()} | _ALIASES
    key = text.strip().lower().removeprefix("torch.")
    if key not in spellings:
        usual = get_close_matches(key, spellings, cutoff=0.8) or FLOATING
        raise UsageError(unknown("dtype", text, usual))
    return spellings[key]
