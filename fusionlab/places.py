"""Where fusionlab keeps what it installs, and where users keep their own tables."""

import os
from pathlib import Path

import platformdirs


def cache() -> Path:
    chosen = os.environ.get("FUSIONLAB_CACHE")
    return (
        Path(chosen).expanduser().absolute()
        if chosen
        else platformdirs.user_cache_path("fusionlab")
    )


def config() -> Path:
    chosen = os.environ.get("FUSIONLAB_CONFIG")
    return (
        Path(chosen).expanduser().absolute()
        if chosen
        else platformdirs.user_config_path("fusionlab")
    )
