"""The modules that scripts import nvFuser by, each with the recorder in the real one's place."""

import importlib.machinery
import importlib.util
import sys
import types
from typing import Any

import torch

from fusionlab.worker import frontend, proxies

_NAMES = (
    "nvfuser",
    "nvfuser._C",
    "nvfuser_direct",
    "nvfuser_direct._C_DIRECT",
    "torch._C._nvfuser",
)


class OldFusion:
    """Until 2023, a definition filled one of these, which was then executed."""

    definition: Any = None

    @classmethod
    def get(cls, *args: Any, **kwargs: Any) -> "OldFusion":
        """As `FusionManager`, its name for a while in 2022."""
        return cls()

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        return self.definition.execute(*args, **kwargs)

    def print_ir(self) -> None:
        """Only a fusion's own process could print its IR, and reports say more."""

    print = print_kernel = print_ir


class _OldCache:
    """`FusionCache`, which scripts reset. Every variant is compiled afresh anyway."""

    @staticmethod
    def get(*args: Any, **kwargs: Any) -> "_OldCache":
        return _OldCache()

    @staticmethod
    def reset(*args: Any, **kwargs: Any) -> None:
        pass


class _Refusing:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> "_Refusing":
        if name.startswith("__"):
            raise AttributeError(name)
        return _Refusing(f"{self._name}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        proxies.refuse_schedule(self._name)


SCHEDULE = _Refusing("fd.sched")


def install(definition: type) -> dict[str, Any]:
    """Put the modules in place, and return the names that a bare definition expects to have."""
    real = frontend.load().module
    ours = {
        "FusionDefinition": definition,
        **dict.fromkeys(["Tensor", "TensorView"], proxies.Tensor),
        "Scalar": proxies.Scalar,
        "Val": proxies.Proxy,
        "Vector": proxies.Vector,
        **dict.fromkeys(["Fusion", "FusionManager"], OldFusion),
        "FusionCache": _OldCache,
        "LruFusionCache": lambda *args, **kwargs: lambda function: function,
        **{
            name: _Refusing(name) for name in ("multidevice", "execute_with_dtensors", "DeviceMesh")
        },
        "schedule": _Refusing("schedule"),
    }
    public = {name: getattr(real, name) for name in dir(real) if not name.startswith("_")}
    helpers = _module("pytorch_utils", _helpers(real))
    names = _helpers(real) | public | ours | {"pytorch_utils": helpers}
    modules = {name: _module(name, names | {"__version__": real.version()}) for name in _NAMES}
    modules |= {f"{name}.pytorch_utils": helpers for name in ("nvfuser", "nvfuser_direct")}
    for name, module in modules.items():
        sys.modules[name] = module
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
        else:
            module.__path__ = list(real.__path__)  # for its other submodules
    return {"torch": torch, "FusionDefinition": definition, "DataType": real.DataType}


def _module(name: str, names: dict[str, Any]) -> types.ModuleType:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    vars(module).update(names)
    return module


def _helpers(real: types.ModuleType) -> dict[str, Any]:
    """`pytorch_utils`, with what it has lost over time."""
    own = importlib.import_module(f"{real.__name__}.pytorch_utils")
    return {
        "python_scalar_to_nvfuser_dtype": lambda n: own.torch_dtype_to_nvfuser_dtype(type(n)),
        "compute_contiguity": lambda *layout: real.compute_tensor_descriptor(*layout)[0],
        **{name: value for name, value in vars(own).items() if not name.startswith("__")},
    }
