"""The folders for what fusionlab installs, and for users' own tables."""

import os
from pathlib import Path

import platformdirs


def cache() -> Path:
    return _from_environment("FUSIONLAB_CACHE") or platformdirs.user_cache_path("fusionlab")


def config() -> Path:
    return _from_environment("FUSIONLAB_CONFIG") or platformdirs.user_config_path("fusionlab")


def _from_environment(variable: str) -> Path | None:
    folder = os.environ.get(variable)
    return Path(folder).expanduser().absolute() if folder else None
