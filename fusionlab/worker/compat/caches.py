"""Stand-ins for the caches through which equal definitions share their compiled kernels."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar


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


def lru_fusion_cache(*args: Any, **kwargs: Any) -> Callable[..., Any]:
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
