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

from fusionlab import places
from fusionlab.errors import UsageError
from fusionlab.toolchains.install import Installer

_FIXED = re.compile(r"^((?:torch|nvfuser\S*)==\S+)", re.M)


def folder(python: str, packages: Sequence[str], installer: Installer) -> Path:
    key = hashlib.sha256("\n".join([python, *sorted(packages)]).encode()).hexdigest()[:16]
    target = places.cache() / "packages" / key
    with installer.guard(target):
        if not target.exists():
            installer.say(f"Installing {', '.join(packages)} into {target}, once.")
            _install(python, packages, target, installer)
    return target


def _install(python: str, packages: Sequence[str], target: Path, installer: Installer) -> None:
    what = f"--with {' '.join(packages)}"
    if any(package.startswith("-") for package in packages):
        raise UsageError(f"{what}: name packages, as in --with 'transformers==4.55.*'")
    packages = [str(Path(p).resolve()) if p.startswith(".") else p for p in packages]
    aside = target.with_suffix(".partial")
    shutil.rmtree(aside, ignore_errors=True)
    try:
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as pins:
            present = installer.uv(what, "pip", "list", "--format", "freeze", "--python", python)
            print(*_FIXED.findall(present), sep="\n", file=pins, flush=True)
            install = ("pip", "install", "--python", python)
            plan = installer.uv(what, *install, "--dry-run", "--constraint", pins.name, *packages)
        aside.mkdir()
        if lacking := [
            re.sub(r"==\S+ \(from (.*)\)", r" @ \1", p)
            for p in re.findall(r"^ \+ (.*)", plan, re.M)
        ]:
            installer.uv(
                what, *install, "--compile-bytecode", "--no-deps", "--target", aside, *lacking
            )
        aside.rename(target)
    finally:
        shutil.rmtree(aside, ignore_errors=True)
