"""Patching torch, so that nothing of a user's code gets past a session or is disturbed by it."""

import contextlib
import threading
from typing import Any

import torch

from fusionlab.worker.execution.session import Session
from fusionlab.worker.gpu import driver


def apply(session: Session) -> None:
    # torch turns dispatch modes off to print a tensor, and while a backend of Dynamo's compiles.
    torch._tensor_str._str_intern = session.within(torch._tensor_str._str_intern)
    torch._TorchCompileWrapper.__call__ = session.within(torch._TorchCompileWrapper.__call__)
    # These would launch kernels that no dispatch mode hears of.
    torch._C._jit_set_texpr_fuser_enabled(False)
    with contextlib.suppress(AttributeError):
        torch.utils.deterministic.fill_uninitialized_memory = False
    _stay_on_in_threads(session)
    hooks = ("__torch_dispatch__", "_on_launch", "_before_copy")
    hide_from_dynamo(*(getattr(type(session), name) for name in hooks))
    _count_memory()


def _stay_on_in_threads(session: Session) -> None:
    run = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def run_with_session(thread: threading.Thread) -> None:
        torch._C._push_on_torch_dispatch_stack(session)
        try:
            run(thread)
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    threading.Thread._bootstrap_inner = run_with_session  # type: ignore[attr-defined]


def hide_from_dynamo(*functions: Any) -> None:
    """Keep torch.compile from tracing these hooks. torch's own way to do that imports Dynamo."""
    with contextlib.suppress(AttributeError):  # an older Dynamo traces nothing under a mode
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, skip)


def _count_memory() -> None:
    """Answer from the driver, as torch counts no memory when it caches none."""
    torch.cuda.memory_allocated = lambda device=None: driver.allocated_bytes()
    torch.cuda.max_memory_allocated = lambda device=None: driver.peak_bytes()
    torch.cuda.reset_peak_memory_stats = lambda device=None: driver.reset_peak()
