"""An exception, cut to its message and the user's line."""

import contextlib
import re
import traceback

from fusionlab.dumps.ir import DumpError
from fusionlab.errors import UsageError, unknown
from fusionlab.model import dtypes
from fusionlab.model.messages import Failure
from fusionlab.worker import device

_LONGEST_MESSAGE, _LONGEST_DETAILS = 1_500, 20_000
_FRAMES = re.compile(
    r"\n(?:Exception raised from |frame #0:|Search for `cuda|CUDA kernel errors m)"
)
_ASSERTION = re.compile(
    r'\s*INTERNAL ASSERT FAILED at "?(?:\S*/)?([\w.]+)"?:(\d+), please report a bug .*?/issues\. ?'
)
_CONDITION = re.compile(r"^Expected .*? \. (?=\s*\S)", re.S)  # the C++ before what it means
_TENSOR_DOMAIN = re.compile(r"\b(T\d+)_[gls]\w*\[(?:[^][]|\[\d+\])*\](?: \w+_pos\( \d+ \))*")
_PACKAGES = {"thunder": "lightning-thunder", "yaml": "pyyaml", "PIL": "pillow"}
_WRAPPERS = re.compile(
    r"Detected exception while compiling fusion segments in parallel\. Error messages from all "
    r"threads are printed below\.|Error from segmentation group \d+: "
)


class Refusal(UsageError):
    """Something wrong with the user's fusion, in fusionlab's own words."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def describe(error: BaseException, file: str | None) -> Failure:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    line = frames[-1].lineno if frames else None
    if isinstance(error, Refusal):
        return Failure("error", str(error), error.line or line)
    if isinstance(error, DumpError):
        return Failure("error", f"fusionlab cannot read what this nvFuser prints: {error}", line)
    if isinstance(error, SyntaxError) and error.filename == file:
        return Failure("error", f"syntax error: {error.msg}", error.lineno)
    if isinstance(error, SystemExit):
        return Failure("error", f"it called exit({error.code!r})", line)
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        hint = f"add it to the toolchain with --with {_PACKAGES.get(package, package)}"
        return Failure("error", f"ModuleNotFoundError: {error}; {hint}", line)
    if isinstance(error, AttributeError) and "DataType'" in str(error) and error.name:
        return Failure("error", _unknown_dtype(error.name), line)
    text = str(error).strip()
    message = _message(text)
    details = text if message != text else None
    if not isinstance(error, RuntimeError | UsageError) or not message:
        message = f"{type(error).__name__}: {message}".removesuffix(": ")
    lacking = device.not_implemented()
    if lacking and lacking not in message and re.search(r"cu[A-Z]|CU[A-Z]|cuda", text):
        message += f" ({lacking})"
    program = None
    with contextlib.suppress(Exception):  # only the recorder's errors have one
        program = error.fusionlab_program()  # type: ignore[attr-defined]
    return Failure("error", message, line or getattr(error, "line", None), _clip(details), program)


def _unknown_dtype(name: str) -> str:
    if row := dtypes.BY_TORCH.get(name.lower()):
        return f"unknown dtype {name!r}; did you mean {row.nvfuser!r}?"
    return unknown("dtype", name, dtypes.BY_NVFUSER)


def _message(text: str) -> str:
    if "CUDA NVRTC compile error:" in text:  # it comes after the kernel's whole source
        text = text[text.index("CUDA NVRTC compile error:") :]
    inner = _WRAPPERS.split(text)[-1 if _WRAPPERS.search(text) else 0]
    message = _FRAMES.split(inner)[0]
    if place := _ASSERTION.search(message):
        said = message[place.end() :].strip() or message[: place.start()].strip() or "it failed"
        message = f"{_CONDITION.sub('', said)} (nvFuser's assertion at {place[1]}:{place[2]})"
    message = _TENSOR_DOMAIN.sub(r"\1", _CONDITION.sub("", message.strip()))
    return message if len(message) <= _LONGEST_MESSAGE else message[:_LONGEST_MESSAGE] + " …"


def _clip(details: str | None) -> str | None:
    if details and len(details) > _LONGEST_DETAILS:
        return "… " + details[-_LONGEST_DETAILS:]
    return details
