"""The modules that scripts import nvFuser by, with the recorder as their `FusionDefinition`.

They have stand-ins for the caches through which equal definitions share their compiled kernels.
"""

import functools
import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any, ClassVar

from fusionlab.worker.compat import proxies
from fusionlab.worker.compat.proxies import Ignored
from fusionlab.worker.nvfuser.loading import load_frontend

_MODULE_NAMES = (
    "nvfuser",
    "nvfuser._C",
    "nvfuser_direct",
    "nvfuser_direct._C_DIRECT",
    "torch._C._nvfuser",
)

_MULTI_GPU_NAMES = ("multidevice", "execute_with_dtensors", "DeviceMesh")
_DIRECT_SCHEDULING_NAMES = ("schedule", "idm", "IdMappingMode", "CompileParams", "LaunchParams")


class OldFusion:
    """The `Fusion` of 2022, which a definition filled and which was then executed."""

    definition: Any = None

    @classmethod
    def get(cls, *args: Any, **kwargs: Any) -> "OldFusion":
        """Return a new one. For a while in 2022, this class was called `FusionManager`."""
        return cls()

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        return self.definition.execute(*args, **kwargs)

    def print_ir(self) -> None:
        """Print nothing: the report has the segments and their CUDA."""

    print = print_kernel = print_ir


def install(definition: type, old_definition: type, **others: Any) -> None:
    """Install the modules. Those of the old API get `old_definition`, and all get `others`."""
    real = load_frontend().module
    replacements = {
        **dict.fromkeys(["Tensor", "TensorView"], proxies.Tensor),
        "Scalar": proxies.Scalar,
        "Val": proxies.Proxy,
        "Vector": proxies.Vector,
        **dict.fromkeys(["Fusion", "FusionManager"], OldFusion),
        "FusionCache": FusionCache,
        **dict.fromkeys(["serialize", "enable_automatic_serialization"], FusionCache.serialize),
        "disable_automatic_serialization": lambda: None,
        "LruFusionCache": _lru_fusion_cache,
        **{name: Ignored(name) for name in _MULTI_GPU_NAMES},
        **others,
    }
    public = {name: getattr(real, name) for name in dir(real) if not name.startswith("_")}
    helpers = _module("pytorch_utils", _pytorch_utils(real))
    names: dict[str, Any] = {name: Ignored(name) for name in _DIRECT_SCHEDULING_NAMES}
    names |= _pytorch_utils(real) | public | replacements | {"pytorch_utils": helpers}
    names["__version__"] = real.version()
    modules = {
        name: _module(
            name, names | {"FusionDefinition": definition if "direct" in name else old_definition}
        )
        for name in _MODULE_NAMES
    }
    modules |= {f"{name}.pytorch_utils": helpers for name in ("nvfuser", "nvfuser_direct")}
    for name, module in modules.items():
        sys.modules[name] = module
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
        else:
            module.__path__ = list(real.__path__)  # for its other submodules


def _module(name: str, names: dict[str, Any]) -> types.ModuleType:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    vars(module).update(names)
    return module


def _pytorch_utils(real: types.ModuleType) -> dict[str, Any]:
    """Return the contents of `pytorch_utils`, with the functions that it has lost."""
    own = importlib.import_module(f"{real.__name__}.pytorch_utils")
    return {
        "python_scalar_to_nvfuser_dtype": lambda n: own.torch_dtype_to_nvfuser_dtype(type(n)),
        "compute_contiguity": lambda *layout: real.compute_tensor_descriptor(*layout)[0],
        **{name: value for name, value in vars(own).items() if not name.startswith("__")},
    }


class FusionCache:
    """The old module's cache of all definitions."""

    shared: ClassVar[dict[Any, Any]] = {}  # by definition; the recorder of scripts fills it
    uses_disk = False  # a script asked to save or load it, which is skipped

    @classmethod
    def get(cls, *args: Any, **kwargs: Any) -> "FusionCache":
        return cls()

    @classmethod
    def reset(cls, *args: Any, **kwargs: Any) -> None:
        cls.shared.clear()

    @classmethod
    def num_fusions(cls) -> int:
        return len(cls.shared)

    @classmethod
    def stats(cls) -> str:
        return f"{len(cls.shared)} fusions"

    @classmethod
    def serialize(cls, *args: Any, **kwargs: Any) -> None:
        cls.uses_disk = True

    deserialize = serialize


def _lru_fusion_cache(*args: Any, **kwargs: Any) -> Callable[..., Any]:
    """Return a decorator for functions that make definitions, as `LruFusionCache` does."""

    def decorate(create: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(create)
        def create_cached(*args: Any, **kwargs: Any) -> Any:
            definition = create(*args, **kwargs)
            definition._shares_cache = True
            return definition

        vars(create_cached).update(stats=FusionCache.stats, num_fusions=FusionCache.num_fusions)
        return create_cached

    return decorate
