"""Installing a toolchain into the cache with uv, once.

A toolchain counts as installed only when its marker file exists, which is written last and under
a lock. Whatever an interrupted install left is removed, then or by the next one.
"""

import contextlib
import errno
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fusionlab import places
from fusionlab.errors import UsageError
from fusionlab.toolchains.probe import probe
from fusionlab.toolchains.table import Recipe

Say = Callable[[str], None]

DOWNLOAD_GB, DISK_GB = 4, 8
_MARKER = "fusionlab-installed"
_ELSEWHERE = "set FUSIONLAB_CACHE to a folder on another disk"
_REMEDIES = (
    (r"No space left|Disk quota", f"The disk is full. Free {DISK_GB} GB, or {_ELSEWHERE}."),
    (
        r"python-build-standalone|No interpreter found|No download found",
        "None was found, or could be downloaded. Install one, as with pyenv install, and run "
        "this again.",
    ),
    (
        r"(?i)dns error|failed to (fetch|download|connect)|request failed|timed out|network",
        "The package index could not be reached. Check the network, or set HTTPS_PROXY or "
        "UV_DEFAULT_INDEX, and run this again. With no network, name a Python that has nvFuser "
        "with --python.",
    ),
)


@dataclass(frozen=True)
class Installer:
    say: Say  # for what the user should read
    progress: Say  # for each line of uv's

    def python(self, recipe: Recipe) -> Path:
        """The toolchain's Python, installed now if it has not been."""
        if not is_installed(recipe):
            require_linux()
            with self.guard(folder(recipe)):
                if not is_installed(recipe):
                    self._install(recipe)
        return executable(recipe)

    @contextlib.contextmanager
    def guard(self, target: Path) -> Iterator[None]:
        """Keep other runs from changing `target`, and explain what the disk refuses."""
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(f"{target}.lock")
            try:
                lock.acquire(timeout=0)
            except Timeout:
                self.say(f"Waiting for another fusionlab that is installing {target}.")
                lock.acquire()
            try:
                yield
            finally:
                lock.release()
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            remedy = f"Free {DISK_GB} GB there" if full else "Make that folder writable"
            raise UsageError(
                f"cannot install into {places.cache()}: {error.strerror}. "
                f"{remedy}, or {_ELSEWHERE}."
            ) from error

    def uv(self, what: str, *arguments: str | Path) -> str:
        """Run uv, and return what it said. `what` names the thing that is being installed."""
        said = []
        with subprocess.Popen(
            [_find_uv(), *arguments],
            cwd=places.cache(),  # away from the uv settings of the user's project
            env=_uv_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as uv:
            try:
                for line in uv.stdout or ():
                    said.append(line)
                    self.progress(line.strip())
            except BaseException:
                uv.kill()
                raise
        if uv.returncode:
            raise UsageError(_explain(what, "".join(said)))
        return "".join(said)

    def remove(self, recipe: Recipe) -> None:
        with self.guard(folder(recipe)):
            (folder(recipe) / _MARKER).unlink(missing_ok=True)
            shutil.rmtree(folder(recipe), ignore_errors=True)
            if "UV_CACHE_DIR" not in os.environ:  # ours, which holds the same files
                self.uv("nothing", "cache", "clean")

    def _install(self, recipe: Recipe) -> None:
        target = folder(recipe)
        shutil.rmtree(target, ignore_errors=True)
        if (free := shutil.disk_usage(target.parent).free / 1e9) < DISK_GB:
            raise UsageError(
                f"the toolchain {recipe.name} needs {DISK_GB} GB in {target.parent}, which has "
                f"{free:.1f} GB free. Make room, or {_ELSEWHERE}."
            )
        base = find_python(recipe)
        also = "" if base else f", Python {recipe.pythons[0]}"
        self.say(
            f"Installing the toolchain {recipe.name} into {target}, once.\n"
            f"This downloads {recipe.nvfuser}, {recipe.torch}{also} and CUDA's libraries: "
            f"about {DOWNLOAD_GB} GB, and {DISK_GB} GB on disk."
        )
        what = (
            f"the toolchain {recipe.name}, whose wheels need Python {' or '.join(recipe.pythons)}"
        )
        try:
            self.uv(what, "venv", "--no-project", "--python", base or recipe.pythons[0], target)
            pip = ("pip", "install", "--compile-bytecode", "--python", executable(recipe))
            backend = ("--torch-backend", recipe.torch_backend) if recipe.torch_backend else ()
            # One after the other: torch 2.1 brings an nvFuser of its own, to be overwritten.
            self.uv(f"the toolchain {recipe.name}", *pip, *backend, recipe.torch)
            self.uv(f"the toolchain {recipe.name}", *pip, *backend, recipe.nvfuser, recipe.torch)
            _replace_torchs_nvfuser(target)
            (target / _MARKER).write_text(f"{_pins(recipe)}{_measure(target)}\n")
        except BaseException:
            shutil.rmtree(target, ignore_errors=True)
            raise


def require_linux() -> None:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise UsageError(
            f"nvFuser's wheels are for Linux on x86-64, and this is {platform.system()} on "
            f"{platform.machine()}. Run fusionlab in a container or in WSL 2 (no GPU is needed), "
            "or on Linux name your own build with --python."
        )


def folder(recipe: Recipe) -> Path:
    return places.cache() / "toolchains" / recipe.name


def executable(recipe: Recipe) -> Path:
    return folder(recipe) / "bin" / "python"


def is_installed(recipe: Recipe) -> bool:
    try:
        marked = (folder(recipe) / _MARKER).read_text().startswith(_pins(recipe))
    except (OSError, UnicodeError):
        return False
    return marked and executable(recipe).exists()


def size(recipe: Recipe) -> int | None:
    """The bytes of an installed toolchain, some of which it may share with others."""
    if not is_installed(recipe):
        return None
    noted = (folder(recipe) / _MARKER).read_text().removeprefix(_pins(recipe)).strip()
    return int(noted) if noted.isdecimal() else _measure(folder(recipe))


def _measure(target: Path) -> int:
    return sum(file.lstat().st_size for file in target.rglob("*"))


def _replace_torchs_nvfuser(target: Path) -> None:
    for torchs in target.glob("lib/*/site-packages/torch/lib/libnvfuser_codegen.so"):
        torchs.unlink()  # uv linked it from its cache, which writing into it would spoil
        shutil.copy(torchs.parents[2] / "nvfuser" / "lib" / torchs.name, torchs)


def find_python(recipe: Recipe) -> str | None:
    """An installed Python that the wheels fit. If there is none, uv downloads one."""
    for version in recipe.pythons:
        for candidate in _candidates(version):
            found = probe(candidate)  # a pyenv shim exists even where it cannot start
            if found and "{}.{}".format(*found.version) == version:
                return candidate
    return None


def _candidates(version: str) -> Iterator[str]:
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    on_path = (Path(entry, f"python{version}") for entry in os.get_exec_path())
    in_pyenv = sorted(pyenv.glob(f"versions/{version}.*/bin/python"), reverse=True)
    # A shim picks its version by the folder that it is run in, so it could pick another later.
    yield from (str(f) for f in [*on_path, *in_pyenv] if f.exists() and f.parent.name != "shims")


def _pins(recipe: Recipe) -> str:
    return f"{recipe.nvfuser}\n{recipe.torch}\n"


def _find_uv() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def _uv_environment() -> dict[str, str]:
    # Beside the toolchains, uv's cache shares their files in place of doubling them.
    defaults = {"UV_CACHE_DIR": str(places.cache() / "downloads"), "UV_HTTP_TIMEOUT": "300"}
    if index := os.environ.get("PIP_INDEX_URL"):
        defaults["UV_DEFAULT_INDEX"] = index
    return defaults | dict(os.environ) | {"NO_COLOR": "1"}


def _explain(what: str, said: str) -> str:
    error = said[max(said.find("error:"), said.find("×"), 0) :].strip()[-1500:]
    remedy = next((text for sign, text in _REMEDIES if re.search(sign, error)), "")
    return f"could not install {what}. {remedy}\nuv said: {error}"
