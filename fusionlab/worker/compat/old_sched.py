"""The old module's `fd.sched`, in the calls of `nvfuser_direct`."""

from collections.abc import Callable, Sequence
from typing import Any

from fusionlab.worker.nvfuser.loading import load_frontend


class OldSched:
    """Its parameters have the old module's names, which scripts may use as keywords."""

    def __init__(
        self,
        fusion: Any,
        functions: Any,
        inputs: list[Any],
        lacking: Callable[[str], Any],
    ) -> None:
        self._fusion, self._functions, self._inputs = fusion, functions, inputs
        self._lacking = lacking
        self._parameters: Any = None

    def __getattr__(self, name: str) -> Any:
        return self._lacking(f"fd.sched.{name}")

    def merge(self, arg: Any, dim: int) -> None:
        arg.merge(dim, dim + 1)

    def split(self, arg: Any, dim: int, factor: int, inner_split: bool = True) -> None:
        arg.split(dim, factor, *([] if inner_split else [False]))

    def reorder(self, arg: Any, old2new: dict[int, int]) -> None:
        arg.reorder(old2new)

    def parallelize(self, tensor: Any, axis: int, parallel_type: Any) -> None:
        tensor.axis(axis).parallelize(parallel_type)

    def rfactor(self, arg: Any, dims: Sequence[int]) -> Any:
        return arg.rfactor(dims)

    reduction_factor = rfactor

    def cache_after(self, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return tensor.cache_after(*args, **kwargs)

    def cache_before(self, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return tensor.cache_before(*args, **kwargs)

    def set_memory_type(self, tensor: Any, memory_type: Any) -> None:
        tensor.set_memory_type(memory_type)

    def set_allocation_as_loop(self, arg: Any) -> None:
        arg.set_allocation_domain(arg.get_loop_domain(), new_contiguity=True)

    def transform_like(self, tensor: Any, *args: Any, **kwargs: Any) -> None:
        self._functions.transform_like(tensor, *args, **kwargs)

    def parallelize_like(self, tensor: Any, *args: Any, **kwargs: Any) -> None:
        self._functions.parallelize_like(tensor, *args, **kwargs)

    def inline_most(self, *args: Any, **kwargs: Any) -> None:
        self._functions.inline_most(*args, **kwargs)

    def inline_at(self, tensor: Any, *args: Any, **kwargs: Any) -> None:
        self._functions.inline_at(tensor, *args, **kwargs)

    def tensors(self) -> list[Any]:
        tensors = (each for each in self._fusion.vals() if each.is_tensor())
        return sorted(tensors, key=lambda each: int(str(each)[1:].partition("_")[0]))

    def is_reduction(self, tensor: Any) -> bool:
        return any(axis.is_reduction() for axis in tensor.get_logical_domain())

    def to_string(self, tensor: Any) -> str:
        return str(tensor)

    def user_schedule_ir(self) -> str:
        return str(self._fusion.print_math())

    def can_schedule(self, scheduler_type: Any) -> Any:
        return self._functions.can_schedule(self._fusion, scheduler_type, self._inputs)

    def find_compatible_schedulers(self) -> Any:
        return self._functions.find_compatible_schedulers(self._fusion, self._inputs)

    def compute_pointwise_heuristics(self) -> Any:
        return self._compute("pointwise")

    def compute_reduction_heuristics(self) -> Any:
        return self._compute("reduction")

    def compute_matmul_heuristics(self) -> Any:
        return self._compute("matmul")

    def schedule(self, heuristic: Any = None) -> None:
        if heuristic is None:
            self._functions.schedule(
                self._fusion, self._parameters.scheduler_type, self._parameters
            )
        else:
            self._functions.schedule(self._fusion, heuristic, self._inputs)

    def _compute(self, scheduler: str) -> Any:
        kind = getattr(load_frontend().module.SchedulerType, scheduler)
        self._parameters = self._functions.compute_heuristics(self._fusion, kind, self._inputs)
        return self._parameters
