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
        fusion = self._fusion

        def fused(*given: Any) -> Any:  # as in the module, so that the host's time is a user's
            return fusion(given)

        return lambda: fused(*inputs)

    def observe(self) -> Observation:
        inputs, kernels = make_inputs(self.program), self._fusion.kernels
        seen = Observer(self.program).observe(
            Description(self.program, "", ()),
            inputs,
            self.bind(inputs),
            {each.name: each.members for each in kernels if len(each.members) > 1},
        )
        described = (
            ModuleKernel(k.name, k.members, k.grid, k.block, k.source, k.log) for k in kernels
        )
        return replace(seen, module_kernels=tuple(described), separate=self.plan.separate)

    def difference(self, inputs: list[Any]) -> str | None:
        self.bind(copies(self.program, inputs))()
        self._fusion._definition = self._define()
        return self._fusion.difference(0, inputs)  # type: ignore[no-any-return]

    @cached_property
    def _fusion(self) -> Any:
        """It has no way back to nvFuser, as its own kernels are the subject."""
        fusion = getattr(load(self.plan), self.plan.module.variable)
        self._define, fusion.define, fusion._fall_back = fusion.define, None, _refuse
        return fusion


def load(plan: Merged) -> types.ModuleType:
    folder = Path(fork.cleanup.enter_context(tempfile.TemporaryDirectory()))
    (folder / plan.module.headers_name).write_text(plan.module.headers, encoding="utf-8")
    if plan.bindings_folder:
        sys.path.append(plan.bindings_folder)
    module = sys.modules["merged_module"] = types.ModuleType("merged_module")
    module.__file__ = str(folder / "merged.py")
    exec(compile(plan.module.python, "merged.py", "exec", dont_inherit=True), vars(module))
    return module


def _refuse(inputs: Any, mismatch: Exception) -> NoReturn:
    raise FusionError(f"the module does not run: {mismatch}")
