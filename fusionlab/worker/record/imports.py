"""Telling which of a user's own files a job runs, for `--watch`."""

import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

_INSTALLED = ("/site-packages/", "/dist-packages/")
_NOT_THE_USERS = (f"{sysconfig.get_path('stdlib')}/", f"{Path(__file__).parents[2]}/")


def report_to(send: Callable[[str], None]) -> None:
    """Send each local file once, before it is compiled or executed, and so before it can fail."""
    seen = set()

    def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("compile", "exec"):
            return
        file = arguments[1] if event == "compile" else arguments[0].co_filename
        if isinstance(file, str) and file not in seen and _is_local(file):
            seen.add(file)
            send(str(Path(file).resolve()))

    sys.addaudithook(on_audit_event)


def _is_local(file: str) -> bool:
    is_installed = file.startswith(_NOT_THE_USERS) or any(each in file for each in _INSTALLED)
    return file.endswith(".py") and not is_installed
