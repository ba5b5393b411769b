"""Showing the virtual GPU the PTX of what `cuda.bindings` compiles. Its calls bypass preloading."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from fusionlab.worker.gpu import driver


def watch() -> None:
    """Patch NVRTC's bindings when they are imported, which would cost every run 0.1 s."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, _: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == "cuda.bindings.nvrtc" else None
        if spec:
            load = spec.loader.exec_module

            def load_and_patch(module: Any) -> None:
                load(module)
                _patch(module)

            spec.loader.exec_module = load_and_patch
        return spec  # type: ignore[no-any-return]


def _patch(nvrtc: Any) -> None:
    get_cubin = nvrtc.nvrtcGetCUBIN

    def get_and_note_cubin(program: Any, cubin: Any) -> Any:
        answer = get_cubin(program, cubin)
        ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
        if (size := nvrtc.nvrtcGetCUBINSize(program)[1]) and ptx:
            nvrtc.nvrtcGetPTX(program, ptx)
            driver.note_cubin(bytes(cubin)[:size], ptx)
        return answer

    nvrtc.nvrtcGetCUBIN = get_and_note_cubin
