"""The plan in which a module that `merge` has written runs the program."""

import sys
import tempfile
import types
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from fusionlab.dumps.merged import ModuleKernel
from fusionlab.errors import FusionError
from fusionlab.plans import Merged
from fusionlab.probes import Observation
from fusionlab.worker import fork
from fusionlab.worker.gpu.tensors import copies, make_inputs
from fusionlab.worker.nvfuser.observer import Observer
from fusionlab.worker.nvfuser.replay import Description
from fusionlab.worker.plans import Execute, Runnable


class AsModule(Runnable):
    builds = Merged
    plan: Merged

    def bind(self, inputs: list[Any]) -> Execute:
        fused = self._module.fused
        return lambda: fused(*inputs)

    def observe(self) -> Observation:
        module, inputs = self._module, make_inputs(self.program)
        kernels = module._fusion.kernels
        seen = Observer(self.program).observe(
            Description(self.program, "", ()),
            inputs,
            lambda: module.fused(*inputs),
            {each.name: each.members for each in kernels if len(each.members) > 1},
        )
        described = (
            ModuleKernel(k.name, k.members, k.grid, k.block, k.source, k.log) for k in kernels
        )
        return replace(seen, module_kernels=tuple(described), separate=self.plan.separate)

    def difference(self, inputs: list[Any]) -> str | None:
        fusion = self._module._fusion
        self.bind(copies(self.program, inputs))()
        fusion._definition = self._define()
        return fusion.difference(0, inputs)  # type: ignore[no-any-return]

    @cached_property
    def _module(self) -> Any:
        """Load the module without its way back to nvFuser, as its own kernels are the subject."""
        files = self.plan.module
        folder = Path(fork.cleanup.enter_context(tempfile.TemporaryDirectory()))
        (folder / files.headers_name).write_text(files.headers, encoding="utf-8")
        if self.plan.bindings_folder:
            sys.path.append(self.plan.bindings_folder)
        module = sys.modules["merged_module"] = types.ModuleType("merged_module")
        module.__file__ = str(folder / "merged.py")
        exec(compile(files.python, "merged.py", "exec", dont_inherit=True), vars(module))
        self._define = module._fusion.define
        module._fusion.define, module._fusion._fall_back = None, _refuse
        return module


def _refuse(inputs: Any, mismatch: Exception) -> NoReturn:
    raise FusionError(f"the module does not run: {mismatch}")
