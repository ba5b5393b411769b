"""Turning an exception into a failure, with a short message and the user's line."""

import contextlib
import re
import sys
import traceback
from dataclasses import replace

from fusionlab import secrets
from fusionlab.dumps.ir import DumpError
from fusionlab.errors import FusionError, ModelError, NotComputed, UsageError, unknown_name
from fusionlab.ir import dtypes
from fusionlab.ir.program import Op
from fusionlab.results.answers import Failure
from fusionlab.worker.gpu import device
from fusionlab.worker.nvfuser.loading import LAST_WITH_OLD_MODULE, old_version

_MAX_MESSAGE_LENGTH, _MAX_DETAILS_LENGTH = 1_500, 20_000
_FRAMES = re.compile(
    r"\n(?:Exception raised from |frame #0:|Search for `cuda|CUDA kernel errors m)"
)
_ASSERTION = re.compile(
    r'\s*INTERNAL ASSERT FAILED at "?(?:\S*/)?([\w.]+)"?:(\d+), please report a bug .*?/issues\. ?'
)
# The C++ condition before a message. It stays where only the values that it compared follow.
_CONDITION = re.compile(r"^Expected (?:(?! \. ).)* \. (?=\s*\S)(?!\s*Found .* vs )", re.S)
_TENSOR_DOMAIN = re.compile(r"\b(T\d+)_[gls]\w*\[(?:[^][]|\[\d+\])*\](?: \w+_pos\( \d+ \))*")
# The modules whose packages are known. Under any other name, a stranger may have published one.
_PACKAGES = {
    "thunder": "lightning-thunder",
    "yaml": "pyyaml",
    "PIL": "pillow",
    **{name: name for name in ("numpy", "scipy", "pandas", "matplotlib", "transformers", "einops")},
    **{name: name for name in ("torchvision", "pytest", "expecttest", "looseversion", "tqdm")},
}
_SYSTEM_HEADERS = (
    "This machine's CUDA toolkit may not match the toolchain: for a scan or a sort, nvFuser takes "
    "headers from there. On a virtual GPU it takes those of the package nvidia-cuda-cccl-cu12, if "
    "the toolchain has that."
)
_16_BIT_ARITHMETIC = re.compile(r"operand types are: \S*__(half|bfloat) \S+ \S*__\1")
_NEEDS_UPCAST = "nvFuser does not reduce in 16 bits: cast the reduction's operand to float first."
_NO_TRITON = "Triton's kernels cannot run on a virtual GPU: leave this call out, or use a real GPU"
_WRAPPERS = re.compile(
    r"Detected exception while compiling fusion segments in parallel\. Error messages from all "
    r"threads are printed below\.|Error from segmentation group \d+: "
)


def describe(error: BaseException, file: str | None) -> Failure:
    """Describe an exception. `file` is the user's, in which the line is looked for."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    line = frames[-1].lineno if frames else None
    if isinstance(error, ModelError):
        details = _truncated(secrets.hidden(error.details, secrets.in_environment()))
        return Failure("error", str(error), error.line or line, details, file=error.file)
    if isinstance(error, FusionError):
        return Failure("error", str(error), error.line or line)
    if isinstance(error, NotComputed):
        return Failure("error", str(error), line)
    if isinstance(error, DumpError):
        return Failure("error", f"fusionlab cannot read what this nvFuser prints: {error}", line)
    if isinstance(error, SyntaxError) and error.filename == file:
        return Failure("error", f"syntax error: {error.msg}", error.lineno)
    if isinstance(error, SystemExit):
        is_usage = "argparse" in traceback.extract_tb(error.__traceback__)[-1].filename
        advice = "; give the script its arguments after --" if is_usage else ""
        return Failure("error", f"it called exit({error.code!r}){advice}", line)
    if isinstance(error, ModuleNotFoundError) and error.name:
        return Failure("error", f"ModuleNotFoundError: {error}{_advice(error.name)}", line)
    if isinstance(error, NameError) and error.name in _PACKAGES:
        return Failure("error", f"NameError: {error}{_advice(error.name)}", line)
    if isinstance(error, AttributeError) and "DataType'" in str(error) and error.name:
        return Failure("error", _unknown_dtype(error.name), line)
    if "ldconfig" in str(error) and not device.abilities.measures_time:
        return Failure("error", _NO_TRITON, line)
    text = secrets.hidden(str(error).strip(), secrets.in_environment())  # a script may set its own
    message = _message(text)
    details = text if message != text else None
    if not isinstance(error, RuntimeError | UsageError) or not message:
        message = f"{type(error).__name__}: {message}".removesuffix(": ")
    if "NVRTC compile error" in message and "/usr/local/cuda" in message:
        message = f"{_SYSTEM_HEADERS} {message}"
    if _16_BIT_ARITHMETIC.search(message):
        message = f"{_NEEDS_UPCAST} {message}"
    missing_call = device.not_implemented()
    if missing_call and missing_call not in message and re.search(r"cu[A-Z]|CU[A-Z]|cuda", text):
        message += f" ({missing_call})"
    program = None
    with contextlib.suppress(Exception):  # only the recorder's errors have one
        program = error.fusionlab_program()  # type: ignore[attr-defined]
    failure = Failure("error", message, line, _truncated(details), program)
    if isinstance(op := getattr(error, "op", None), Op):  # nvFuser refused to define it
        return replace(failure, line=line or op.line, value=next(iter(op.defines), None))
    return failure


def _advice(module: str) -> str:
    """Return what to do about a missing module, as the end of a sentence."""
    top = module.partition(".")[0]
    if top == "nvfuser" and not old_version():
        return f"; it is a part of the old nvfuser module: try --toolchain {LAST_WITH_OLD_MODULE}"
    if top in sys.modules:  # it is there, and lacks this part
        return ""
    if top in _PACKAGES:
        return f"; add it to the toolchain with --with {_PACKAGES[top]}"
    return (
        f". It may be a local file of the script's author: then put {top}.py or {top}/ beside the "
        "script. If you know that it is a published package, give that to --with."
    )


def _unknown_dtype(name: str) -> str:
    if row := dtypes.BY_TORCH.get(name.lower()):
        return f"unknown dtype {name!r}; did you mean {row.nvfuser!r}?"
    return unknown_name("dtype", name, dtypes.BY_NVFUSER)


def _message(text: str) -> str:
    """Cut nvFuser's error down to its message, without C++ frames or tensors' domains."""
    if "CUDA NVRTC compile error:" in text:  # it comes after the kernel's whole source
        text = text[text.index("CUDA NVRTC compile error:") :]
    inner = _WRAPPERS.split(text)[-1]
    message = _FRAMES.split(inner)[0]
    if assertion := _ASSERTION.search(message):
        reason = (
            message[assertion.end() :].strip()
            or message[: assertion.start()].strip()
            or "it failed"
        )
        message = (
            f"{_CONDITION.sub('', reason)} (nvFuser's assertion at {assertion[1]}:{assertion[2]})"
        )
    message = _TENSOR_DOMAIN.sub(r"\1", _CONDITION.sub("", message.strip()))
    return message if len(message) <= _MAX_MESSAGE_LENGTH else message[:_MAX_MESSAGE_LENGTH] + " …"


def _truncated(details: str | None) -> str | None:
    if details and len(details) > _MAX_DETAILS_LENGTH:
        return "… " + details[-_MAX_DETAILS_LENGTH:]
    return details
