"""The tensors and scalars that the recorder hands to users' code."""

from typing import Any

from fusionlab.worker.failures import Refusal

_QUERIES = {"ndim", "dtype", "is_tensor", "is_symbolic", "has_root", "index"}


class Proxy:
    def __init__(self, recorder: Any, number: int, real: Any) -> None:
        self._recorder, self._id, self._real = recorder, number, real

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._real, name)
        if name not in _QUERIES:
            raise Refusal(
                f"{name}() is part of a manual schedule, which fusionlab cannot honour: "
                "it reports on nvFuser's automatic one"
            )
        return found

    def __repr__(self) -> str:
        return str(self._real)


class Scalar(Proxy):
    pass


class Tensor(Proxy):
    def size(self, dim: int) -> Any:
        return self._recorder.ops.size(self, dim)

    def shape(self) -> Any:
        return self._recorder.ops.shape(self)
