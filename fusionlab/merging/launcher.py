"""The part that all merged modules share: guards, compiling, launching and falling back.

fusionlab never imports this. `module.py` copies it, without this docstring, into each module.
"""

import ctypes
import functools
import hashlib
import logging
import operator
import struct
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

# These two are what torch.compile's own code uses. They are several times as quick as torch's API.
from torch._C._dynamo.guards import TensorGuards, _empty_strided_cuda  # noqa: F401

Sizes = tuple[int, ...]

# How far the first call's results may be from nvFuser's, as a share of their size.
_ROUNDING = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# As in cuda.h
_MAX_DYNAMIC_SHARED, _LARGE_CLUSTERS, _COOPERATIVE, _CLUSTER, _NO_CONTEXT = 8, 14, 2, 4, 201


class Mismatch(ValueError):
    """The kernels were not made for these inputs or this machine. Nothing has run."""


class Tensor(NamedTuple):
    """What an input or a new buffer is."""

    dtype: Any
    shape: Sizes
    strides: Sizes
    misalignment: int = 0  # its address, modulo the fusion's alignment
    is_updated: bool = False

    @property
    def span(self) -> int:
        """The number of elements from its first to its last."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return last + 1 if all(self.shape) else 0

    def fits(self, x: Any) -> bool:
        if not isinstance(x, torch.Tensor) or x.layout != torch.strided or x.is_nested:
            return False
        strides = zip(self.shape, x.stride(), self.strides, strict=False)
        is_laid_out = x.shape == self.shape and all(n < 2 or a == b for n, a, b in strides)
        return bool(x.is_cuda and x.dtype == self.dtype and is_laid_out)

    def __str__(self) -> str:
        return f"a CUDA tensor of {self.dtype}, with shape {self.shape} and strides {self.strides}"


class Scalar(NamedTuple):
    """A number among the inputs."""

    kind: type
    value: Any = None  # if it must have this one

    def fits(self, x: Any) -> bool:
        return type(x) is self.kind and (self.value is None or bool(x == self.value))

    def __str__(self) -> str:
        return f"of type {self.kind.__name__}" if self.value is None else repr(self.value)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _require(status: int, what: str) -> None:
    if status:
        raise RuntimeError(f"{what} failed with error {int(status)}")


def _use_context(device: int) -> None:
    """Give this thread the GPU's context. torch does that only once it needs it."""
    handle, context = ctypes.c_int(), ctypes.c_void_p()
    _require(_driver().cuDeviceGet(ctypes.byref(handle), device), "cuDeviceGet")
    _driver().cuDevicePrimaryCtxRetain(ctypes.byref(context), handle)
    _require(_driver().cuCtxSetCurrent(context), "cuCtxSetCurrent")


class Kernel:
    """One launch. `members` has the first block and the blocks of each of nvFuser's kernels."""

    def __init__(
        self,
        name: str,
        members: dict[str, tuple[int, int]],
        grid: Sizes,
        block: Sizes,
        shared_bytes: int,
        arguments: str,
        options: Sequence[str],
        source: str,
        cluster: int = 1,
        cooperative: bool = False,
    ) -> None:
        self.name, self.members, self.source, self.log = name, members, source, ""
        self.grid, self.block, self._shared_bytes = grid, block, shared_bytes
        self._options, self._cluster = options, cluster
        self._pack_arguments = struct.Struct(arguments).pack
        self._functions: dict[int, ctypes.c_void_p] = {}
        wanted = [(_COOPERATIVE, 1, 0, 0)] * cooperative + [(_CLUSTER, cluster, 1, 1)] * (
            cluster > 1
        )
        attributes = b"".join(struct.pack("I4x3I52x", *each) for each in wanted)
        self._attributes = ctypes.create_string_buffer(attributes)
        # A CUlaunchConfig, before and after its stream
        self._head = struct.pack("7I4x", *grid, *block, shared_bytes)
        self._tail = struct.pack("QI4x", ctypes.addressof(self._attributes), len(wanted))

    def load(self, device: int, headers: str) -> None:
        cubin, module, function = self._compile(headers), ctypes.c_void_p(), ctypes.c_void_p()
        _use_context(device)
        _require(_driver().cuModuleLoadData(ctypes.byref(module), cubin), "cuModuleLoadData")
        _driver().cuModuleGetFunction(ctypes.byref(function), module, self.name.encode())
        allow = _driver().cuFuncSetAttribute
        _require(allow(function, _MAX_DYNAMIC_SHARED, self._shared_bytes), "cuFuncSetAttribute")
        if self._cluster > 8:
            _require(allow(function, _LARGE_CLUSTERS, 1), "cuFuncSetAttribute")
        self._functions[device] = function

    def __call__(self, device: int, *arguments: Any) -> None:
        stream = torch._C._cuda_getCurrentRawStream(device)
        config = self._head + stream.to_bytes(8, "little") + self._tail
        packed = ctypes.byref(ctypes.c_char_p(self._pack_arguments(*arguments)))
        status = _driver().cuLaunchKernelEx(config, self._functions[device], packed, None)
        if status == _NO_CONTEXT:
            _use_context(device)
            status = _driver().cuLaunchKernelEx(config, self._functions[device], packed, None)
        _require(status, "cuLaunchKernelEx")

    def _compile(self, headers: str) -> bytes:
        from cuda.bindings import nvrtc

        options = [each.encode() for each in (*self._options, "--ptxas-options=--verbose")]
        _, program = nvrtc.nvrtcCreateProgram(
            self.source.encode(), b"merged.cu", 1, [headers.encode()], [b"nvfuser.cuh"]
        )
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        self.log = log.rstrip(b"\0").decode(errors="replace")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        nvrtc.nvrtcDestroyProgram(program)
        if int(status) or not cubin:
            errors = [line for line in self.log.splitlines() if "error" in line]
            raise RuntimeError(f"NVRTC failed on {self.name}: {' '.join(errors[:3])}")
        return bytes(cubin)


class Fusion:
    """Runs `launch` on the inputs that it was made for, and nvFuser's definition on all others."""

    def __init__(
        self,
        name: str,
        gpu: tuple[int, int, int],  # the compute capability, and the number of SMs
        inputs: Sequence[Tensor | Scalar],
        alignment: int,
        buffers: Sequence[Tensor],  # that `launch` returns
        kernels: Sequence[Kernel],
        launch: Callable[..., list[Any]],
        outputs: Callable[..., list[Any]],
        define: Callable[[], Any] | None,
        nvfuser_options: dict[str, list[str]],
        headers: Path,
        headers_sha256: str,
        unset: Sequence[int] = (),  # the outputs that hold no values, such as attention's seeds
    ) -> None:
        self.name, self.gpu, self.inputs, self.buffers = name, gpu, inputs, buffers
        self.kernels, self.launch, self.outputs = kernels, launch, outputs
        self.define, self.nvfuser_options, self.unset = define, nvfuser_options, unset
        self.headers, self._headers_sha256, self._alignment = headers, headers_sha256, alignment
        self._tensors = {i: each for i, each in enumerate(inputs) if isinstance(each, Tensor)}
        self._scalars = {i: each for i, each in enumerate(inputs) if isinstance(each, Scalar)}
        self._updated = [i for i, each in self._tensors.items() if each.is_updated]
        self._spans = [each.span * each.dtype.itemsize for each in self._tensors.values()]
        self._misalignments = [each.misalignment for each in self._tensors.values()]
        self._passed_layouts: Any = None  # the last that passed, so that the next check is quick
        self._passed_addresses: list[int] = []
        self._verdicts: dict[int, str | None] = {}  # for each GPU, why it is not used, if so
        self._has_told = False
        self._ops: dict[str, Callable[..., list[Any]]] = {}
        self._compiled = self.as_op(f"fusion_{id(self):x}")
        sys.audit("fusionlab.merged", self)  # so that `fusionlab run` can report its calls

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if torch.compiler.is_compiling():
            return self._compiled(*inputs)
        try:
            buffers = self._run(inputs)
        except Mismatch as mismatch:
            return self._fall_back(inputs, mismatch)
        return self.outputs(inputs, *buffers)

    def attempt(self, inputs: Sequence[Any]) -> list[Any] | None:
        """Return the outputs, or None for inputs that the kernels were not made for."""
        try:
            buffers = self._run(inputs)
        except Mismatch as mismatch:
            self._tell(mismatch)
            return None
        return self.outputs(inputs, *buffers)

    def as_op(self, name: str) -> Callable[..., list[Any]]:
        name = name if "::" in name else f"merged::{name}"
        if name not in self._ops:
            self._ops[name] = self._register(name)
        return self._ops[name]

    def _register(self, name: str) -> Callable[..., list[Any]]:
        """An op may return no views, so it returns the buffers, and the views are taken outside."""
        groups = (
            self._updated,
            [i for i in self._tensors if i not in self._updated],
            [*self._scalars],
        )
        order = [position for group in groups for position in group]
        places, count = sorted(range(len(order)), key=order.__getitem__), len(self.buffers)

        def returned(buffers: list[Any]) -> Any:
            return tuple(buffers) if count > 1 else next(iter(buffers), None)

        def run(updated: list[Any], read: list[Any], scalars: list[Any]) -> Any:
            given = [*updated, *read, *scalars]
            inputs = [given[place] for place in places]
            try:
                return returned(self._run(inputs))
            except Mismatch as mismatch:
                return returned(self._in_buffers(inputs, self._fall_back(inputs, mismatch)))

        def fake(updated: list[Any], read: list[Any], scalars: list[Any]) -> Any:
            return returned(self._new_buffers([*updated, *read]))

        def call(*inputs: Any) -> list[Any]:
            if not self._fits(inputs):
                return torch.compiler.disable(self)(inputs)  # type: ignore[no-any-return]
            with torch.no_grad():
                made = op(*[[inputs[position] for position in group] for group in groups])
            return self.outputs(inputs, *(made if count > 1 else [made] * count))

        parameters = (
            f"Tensor{'(a!)' * bool(self._updated)}[] updated, Tensor[] read, Scalar[] scalars"
        )
        tag = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)
        torch.library.define(
            name, f"({parameters}) -> ({', '.join(['Tensor'] * count)})", tags=[tag]
        )
        torch.library.impl(name, "CompositeExplicitAutograd", run)
        torch.library.register_fake(name, fake)
        op = operator.attrgetter(name.replace("::", "."))(torch.ops).default
        return call

    def _fits(self, inputs: Sequence[Any]) -> bool:
        fitting = [wanted.fits(x) for wanted, x in zip(self.inputs, inputs, strict=False)]
        return len(inputs) == len(self.inputs) and all(fitting)

    def _run(self, inputs: Sequence[Any]) -> list[Any]:
        """Return the new buffers, or raise Mismatch before anything runs."""
        if len(inputs) != len(self.inputs):
            raise Mismatch(f"it takes {len(self.inputs)} inputs, not {len(inputs)}")
        tensors = [inputs[position] for position in self._tensors]
        for position, scalar in self._scalars.items():
            if not scalar.fits(inputs[position]):
                raise Mismatch(f"input {position} must be {scalar}")
        passed = self._passed_layouts
        if not (passed and passed[1].check(*tensors) and passed[0] == torch._C._cuda_getDevice()):
            passed = self._passed_layouts = self._check_layouts(tensors)
        device, addresses = passed[0], list(map(torch.Tensor.data_ptr, tensors))
        if addresses != self._passed_addresses:
            self._check_addresses(addresses)
            self._passed_addresses = addresses
        if device not in self._verdicts:
            self._verdicts[device] = self._why_not(device, inputs)
        if why := self._verdicts[device]:
            raise Mismatch(why)
        return self.launch(inputs, addresses, device)

    def _check_layouts(self, tensors: list[Any]) -> tuple[int, Any]:
        for (position, wanted), x in zip(self._tensors.items(), tensors, strict=True):
            if not wanted.fits(x):
                raise Mismatch(f"input {position} must be {wanted}")
            if type(x) not in (torch.Tensor, torch.nn.Parameter) or x.is_neg() or x.is_conj():
                raise Mismatch(f"input {position} must be no subclass, and not lazily negated")
            if x.device.index != torch.cuda.current_device():
                raise Mismatch(f"input {position} must be on the current GPU")
        guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        return torch.cuda.current_device(), guards

    def _check_addresses(self, addresses: list[int]) -> None:
        if (found := [each % self._alignment for each in addresses]) != self._misalignments:
            for (position, wanted), own in zip(self._tensors.items(), found, strict=True):
                if own != wanted.misalignment:
                    raise Mismatch(
                        f"the address of input {position} modulo {self._alignment} must be "
                        f"{wanted.misalignment}, and is {own}"
                    )
        if not self._updated:
            return
        # nvFuser's kernels ran one after another, and these run at once.
        ends = list(map(operator.add, addresses, self._spans))
        if all(map(operator.le, sorted(ends), sorted(addresses)[1:])):
            return
        reached = reached_by_updated = 0
        for start, end, position in sorted(zip(addresses, ends, self._tensors, strict=True)):
            is_updated = self._tensors[position].is_updated
            if start < (reached if is_updated else reached_by_updated):
                raise Mismatch(f"input {position} overlaps another, and one of the two is updated")
            reached = max(reached, end)
            reached_by_updated = max(reached_by_updated, end) if is_updated else reached_by_updated

    def _why_not(self, device: int, inputs: Sequence[Any]) -> str | None:
        """Prepare a GPU's first call. Return why it cannot run the kernels, if it cannot."""
        gpu = torch.cuda.get_device_properties(device)
        if (gpu.major, gpu.minor, gpu.multi_processor_count) != self.gpu:
            made_for = "compute capability {}.{} with {} SMs".format(*self.gpu)
            return f"it was made for {made_for}, not for {gpu.name}"
        is_compared = not gpu.name.startswith("virtual ") and self._definition is not None
        if is_compared and torch.cuda.is_current_stream_capturing():
            raise Mismatch("its first call must come before a CUDA graph is captured")
        try:
            headers = self.headers.read_text(encoding="utf-8")
            code = headers.rpartition("#endif")[0]
            if hashlib.sha256(code.encode()).hexdigest() != self._headers_sha256:
                return f"{self.headers.name} is not the file that was written with it"
            for kernel in self.kernels:
                kernel.load(device, headers)
        except (ImportError, OSError, RuntimeError, UnicodeError) as error:
            return f"its kernels cannot be loaded: {error}"
        if is_compared and (difference := self.difference(device, inputs)):
            why = f"on this GPU {difference} differs from nvFuser's"
            warnings.warn(f"{self.name}: {why}, so nvFuser runs from now on", stacklevel=5)
            self._has_told = True
            return why
        return None

    def difference(self, device: int, inputs: Sequence[Any]) -> str | None:
        """Run both versions on copies of the inputs, and name the first tensor that differs."""
        theirs, ours = self._copies(inputs), self._copies(inputs)
        expected = self._definition.execute(theirs, **self.nvfuser_options)
        addresses = [ours[position].data_ptr() for position in self._tensors]
        actual = self.outputs(ours, *self.launch(ours, addresses, device))
        numbered = enumerate(zip(actual, expected, strict=True))
        pairs = {f"output {i}": pair for i, pair in numbered if i not in self.unset}
        pairs |= {f"input {i}": (ours[i], theirs[i]) for i in self._tensors}
        return next((name for name, pair in pairs.items() if not _is_close(*pair)), None)

    def _copies(self, inputs: Sequence[Any]) -> list[Any]:
        copies = list(inputs)
        for position, like in self._tensors.items():
            start, x = like.misalignment // like.dtype.itemsize, inputs[position].detach()
            memory = x.new_empty(start + like.span)
            memory[start:] = x.as_strided((like.span,), (1,))
            copies[position] = memory.as_strided(like.shape, like.strides, start)
        return copies

    @functools.cached_property
    def _definition(self) -> Any:
        try:
            return self.define() if self.define else None
        except ImportError:
            return None

    def _fall_back(self, inputs: Sequence[Any], mismatch: Mismatch) -> list[Any]:
        if self._definition is None:
            raise Mismatch(
                f"{self.name}: {mismatch}. There is no nvFuser to fall back to"
            ) from None
        self._tell(mismatch)
        # nvFuser's kernels would ignore a lazy negation or conjugation.
        given = [x.resolve_neg().resolve_conj() if torch.is_tensor(x) else x for x in inputs]
        if any(given[i] is not inputs[i] for i in self._updated if i < len(inputs)):
            raise Mismatch(f"{self.name}: an input that is updated must not be lazily negated")
        return list(self._definition.execute(given, **self.nvfuser_options))

    def _tell(self, mismatch: Mismatch) -> None:
        if not self._has_told:
            self._has_told = True
            logging.getLogger(__name__).warning("%s falls back to nvFuser: %s", self.name, mismatch)

    def _new_buffers(self, inputs: Sequence[Any]) -> list[Any]:
        like = next(each for each in inputs if isinstance(each, torch.Tensor))
        return [like.new_empty_strided(b.shape, b.strides, dtype=b.dtype) for b in self.buffers]

    def _in_buffers(self, inputs: Sequence[Any], outputs: list[Any]) -> list[Any]:
        """Copy nvFuser's outputs into buffers such as the kernels would have made."""
        buffers = self._new_buffers(inputs)
        memories = {each.untyped_storage().data_ptr() for each in buffers}
        for view, values in zip(self.outputs(inputs, *buffers), outputs, strict=True):
            if view.untyped_storage().data_ptr() in memories:
                unexpanded = tuple(slice(None if stride else 1) for stride in view.stride())
                view[unexpanded] = values[unexpanded]
        return buffers


def _is_close(ours: Any, theirs: Any) -> bool:
    if not (theirs.is_floating_point() or theirs.is_complex()) or not theirs.is_cuda:
        return not theirs.is_cuda or bool(torch.equal(ours, theirs))
    if theirs.is_complex():
        ours, theirs = torch.view_as_real(ours), torch.view_as_real(theirs)
    rtol = _ROUNDING.get(theirs.dtype, 0.25)
    wide = torch.float64 if theirs.dtype == torch.float64 else torch.float32
    ours, theirs = ours.to(wide), theirs.to(wide)
    # The median, as a mask's -1e9 must not hide the other elements.
    typical = theirs.abs().nan_to_num(0, 0, 0).median().item() if theirs.numel() else 0
    return bool(torch.allclose(ours, theirs, rtol, rtol * typical, equal_nan=True))


_semaphores_in_use: dict[tuple[int, int, int], Any] = {}


def _semaphores(size: int, device: int, owner: Any) -> Any:
    """Return memory for a fusion's semaphores, which its kernels leave fit for the next call.

    Calls on one stream take turns. A CUDA graph may be replayed on any, so it zeroes its own.
    torch.compile's CUDA graphs also forbid keeping a tensor from their warm-up.
    """
    if (
        torch._C._cuda_isCurrentStreamCapturing()
        or "torch._inductor.cudagraph_trees" in sys.modules
    ):
        return torch.zeros(size, dtype=torch.uint8, device=device)
    key = id(owner), device, torch._C._cuda_getCurrentRawStream(device)
    if key not in _semaphores_in_use:
        _semaphores_in_use[key] = torch.zeros(size, dtype=torch.uint8, device=device)
    return _semaphores_in_use[key]


def _view(base: Any, shape: Sizes, strides: Sizes, offset: int) -> Any:
    return base.as_strided(shape, strides, base.storage_offset() + offset)


def _laid_out(x: Any, shape: Sizes, strides: Sizes) -> Any:
    """Return a result of ATen's as the kernels expect it. Another torch may differ."""
    if x.stride() == strides and x.shape == shape and not x.storage_offset():
        return x
    return x.new_empty_strided(shape, strides).copy_(x)
