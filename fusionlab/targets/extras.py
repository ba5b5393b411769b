"""Packages that a script needs besides its toolchain.

They go into a folder of their own, which is put on the worker's path. So the toolchain stays as it
was pinned, and a user's own environment is never changed.
"""

import re
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from fusionlab import building, folders
from fusionlab.errors import UsageError
from fusionlab.targets.install import Installer, requirements_file
from fusionlab.targets.pythons import Interpreter
from fusionlab.virtual_gpu.driver import stubs

_PINNED = re.compile(r"^((?:torch|nvfuser\S*)==\S+)", re.M)


def extra_packages(
    toolchain: Interpreter, packages: Sequence[str], installer: Installer, needed_by: str = ""
) -> Path:
    """Return the folder that holds these packages, and install them there on first use."""
    python = toolchain.executable
    python = str(Path(python).absolute()) if "/" in python else python  # uv runs in another folder
    target = folders.cache() / "packages" / building.fingerprint(python, *sorted(packages))
    with installer.locked(target):
        if not target.exists():
            purpose = f" for {needed_by}" if needed_by else ""
            installer.listener.say(
                f"Installing {', '.join(packages)}{purpose} into {target}, once."
            )
            what = f"{' '.join(packages)}{purpose}" if needed_by else f"--with {' '.join(packages)}"
            left_out = stubs.PACKAGES if toolchain.slim_site else ()  # which torch asks for
            _install_packages(python, packages, left_out, target, installer, what)
    return target


def versions(requirements: Sequence[str], path: Sequence[str]) -> dict[str, str]:
    """Return the versions on a Python's path of Thunder, and of the packages required by name."""
    names = (re.match(r"[\w.-]*", each)[0] for each in (*requirements, "lightning-thunder"))  # type: ignore[index]
    found = (
        next(iter(metadata.distributions(name=name, path=list(path))), None)
        for name in names
        if name
    )
    return {each.name: each.version for each in found if each}


def _install_packages(
    python: str,
    packages: Sequence[str],
    left_out: Sequence[str],
    target: Path,
    installer: Installer,
    what: str,
) -> None:
    if any(package.startswith("-") for package in packages):
        raise UsageError(f"{what}: name packages, as in --with 'transformers==4.55.*'")
    packages = [str(Path(p).resolve()) if p.startswith(".") else p for p in packages]
    with building.aside(target) as partial:
        present = installer.uv(what, "pip", "list", "--format", "freeze", "--python", python)
        install = ("pip", "install", "--python", python)
        with (
            requirements_file(_PINNED.findall(present)) as pins,
            requirements_file(left_out) as excluded,
        ):
            limits = ("--constraint", pins, "--excludes", excluded)
            plan = installer.uv(what, *install, "--dry-run", *limits, *packages)
        partial.mkdir()
        planned = re.findall(r"^ \+ (.*)", plan, re.M)
        if missing := [re.sub(r"==\S+ \(from (.*)\)", r" @ \1", line) for line in planned]:
            installer.uv(
                what, *install, "--compile-bytecode", "--no-deps", "--target", partial, *missing
            )
