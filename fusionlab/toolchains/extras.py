"""Packages that a script needs besides its toolchain.

They go into a folder of their own, which is put on the worker's path. So the toolchain stays as it
was pinned, and a user's own environment is never changed.
"""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fusionlab import folders
from fusionlab.errors import UsageError
from fusionlab.toolchains.install import Installer

_PINNED = re.compile(r"^((?:torch|nvfuser\S*)==\S+)", re.M)


def folder(python: str, packages: Sequence[str], installer: Installer, needed_by: str = "") -> Path:
    """Return the folder that holds these packages, and install them there on first use."""
    python = str(Path(python).absolute()) if "/" in python else python  # uv runs in another folder
    key = hashlib.sha256("\n".join([python, *sorted(packages)]).encode()).hexdigest()[:16]
    target = folders.cache() / "packages" / key
    with installer.locked(target):
        if not target.exists():
            purpose = f" for {needed_by}" if needed_by else ""
            installer.say(f"Installing {', '.join(packages)}{purpose} into {target}, once.")
            what = f"{' '.join(packages)}{purpose}" if needed_by else f"--with {' '.join(packages)}"
            _install(python, packages, target, installer, what)
    return target


def _install(
    python: str, packages: Sequence[str], target: Path, installer: Installer, what: str
) -> None:
    if any(package.startswith("-") for package in packages):
        raise UsageError(f"{what}: name packages, as in --with 'transformers==4.55.*'")
    packages = [str(Path(p).resolve()) if p.startswith(".") else p for p in packages]
    partial = target.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as pins:
            present = installer.uv(what, "pip", "list", "--format", "freeze", "--python", python)
            print(*_PINNED.findall(present), sep="\n", file=pins, flush=True)
            install = ("pip", "install", "--python", python)
            plan = installer.uv(what, *install, "--dry-run", "--constraint", pins.name, *packages)
        partial.mkdir()
        planned = re.findall(r"^ \+ (.*)", plan, re.M)
        if missing := [re.sub(r"==\S+ \(from (.*)\)", r" @ \1", line) for line in planned]:
            installer.uv(
                what, *install, "--compile-bytecode", "--no-deps", "--target", partial, *missing
            )
        partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
