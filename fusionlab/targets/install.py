"""Installing a toolchain into the cache with uv, once, and under a lock.

Whatever an interrupted install left is removed, then or by the next one.
"""

import contextlib
import errno
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fusionlab import folders
from fusionlab.errors import UsageError
from fusionlab.listener import Listener
from fusionlab.targets.pythons import probe
from fusionlab.targets.recipes import (
    Recipe,
    delete,
    executable,
    folder,
    is_installed,
    is_slim,
    mark,
)
from fusionlab.virtual_gpu.driver import stubs

DOWNLOAD_GB, DISK_GB = 4.2, 8
SLIM_DOWNLOAD_GB, SLIM_DISK_GB = 1.3, 4
_CUB_MARKER = "fusionlab-tried-cub"
_USE_ANOTHER_DISK = "set FUSIONLAB_CACHE to a folder on another disk"
_REMEDIES = (
    (r"No space left|Disk quota", f"The disk is full. Free {DISK_GB} GB, or {_USE_ANOTHER_DISK}."),
    (
        r"python-build-standalone|No interpreter found|No download found",
        "No such Python was found or downloaded. Install one, as with pyenv install, and run "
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
    listener: Listener

    def install(self, recipe: Recipe, slim: bool = False) -> Path:
        """Install what is missing of a toolchain, and return its Python. Slim may be enough."""
        if not is_installed(recipe) or (is_slim(recipe) and not slim):
            require_linux()
            with self.locked(folder(recipe)):
                if not is_installed(recipe):
                    self._install(recipe, slim and recipe.may_be_slim)
                elif is_slim(recipe) and not slim:
                    self._install_gpu_libraries(recipe)
        if not (tried := folder(recipe) / _CUB_MARKER).exists():
            # Few fusions need it, so a failure ends no run, and delays no later one.
            with contextlib.suppress(UsageError), self.locked(folder(recipe)):
                tried.touch()
                self._pip_install(recipe, True, _cub_requirement(recipe))
        return executable(recipe)

    @contextlib.contextmanager
    def locked(self, target: Path) -> Iterator[None]:
        """Lock `target` against other runs, and turn disk errors into a message with a remedy."""
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(f"{target}.lock")
            try:
                lock.acquire(timeout=0)
            except Timeout:
                self.listener.say(f"Waiting for another fusionlab that is installing {target}.")
                lock.acquire()
            try:
                yield
            finally:
                lock.release()
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            remedy = f"Free {DISK_GB} GB there" if full else "Make that folder writable"
            raise UsageError(
                f"cannot install into {folders.cache()}: {error.strerror}. "
                f"{remedy}, or {_USE_ANOTHER_DISK}."
            ) from error

    def uv(self, what: str, *arguments: str | Path) -> str:
        """Run uv and return its output. `what` names the thing being installed, for errors."""
        output = []
        with subprocess.Popen(
            [_find_uv(), *arguments],
            cwd=folders.cache(),  # away from the uv settings of the user's project
            env=_uv_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as uv:
            try:
                for line in uv.stdout or ():
                    output.append(line)
                    self.listener.installing(line.strip())
            except BaseException:
                uv.kill()
                raise
        if uv.returncode:
            raise UsageError(_failure_message(what, "".join(output)))
        return "".join(output)

    def remove(self, recipe: Recipe) -> None:
        with self.locked(folder(recipe)):
            delete(recipe)
            if "UV_CACHE_DIR" not in os.environ:  # ours, which holds the same files
                self.uv("nothing", "cache", "clean")

    def _install(self, recipe: Recipe, slim: bool) -> None:
        target = folder(recipe)
        shutil.rmtree(target, ignore_errors=True)
        download, disk = (SLIM_DOWNLOAD_GB, SLIM_DISK_GB) if slim else (DOWNLOAD_GB, DISK_GB)
        _require_room(recipe, disk)
        base = find_python(recipe)
        with_python = "" if base else f", Python {recipe.pythons[0]}"
        self.listener.say(
            f"Installing the toolchain {recipe.name} into {target}, once.\n"
            f"This downloads {recipe.nvfuser}, {recipe.torch}{with_python} and "
            f"{'a few of ' if slim else ''}CUDA's libraries: about {download} GB, and up to "
            f"{disk} GB on disk."
        )
        what = (
            f"the toolchain {recipe.name}, whose wheels need Python {' or '.join(recipe.pythons)}"
        )
        try:
            self.uv(what, "venv", "--no-project", "--python", base or recipe.pythons[0], target)
            # One after the other: torch 2.1 brings an nvFuser of its own, to be overwritten.
            self._pip_install(recipe, slim, recipe.torch)
            self._pip_install(recipe, slim, recipe.nvfuser, recipe.torch)
            _replace_bundled_nvfuser(target)
            mark(recipe, slim)
        except BaseException:
            shutil.rmtree(target, ignore_errors=True)
            raise

    def _install_gpu_libraries(self, recipe: Recipe) -> None:
        """Add the libraries that only a real GPU runs. If that fails, it stays slim."""
        _require_room(recipe, DISK_GB - SLIM_DISK_GB)
        self.listener.say(
            f"Adding the libraries that a real GPU needs to the toolchain {recipe.name}, once.\n"
            f"This downloads about {DOWNLOAD_GB - SLIM_DOWNLOAD_GB:.1f} GB."
        )
        self._pip_install(recipe, False, recipe.nvfuser, recipe.torch)
        mark(recipe, slim=False)

    def _pip_install(self, recipe: Recipe, slim: bool, *packages: str) -> None:
        pip = ("pip", "install", "--compile-bytecode", "--python", executable(recipe))
        backend = ("--torch-backend", recipe.torch_backend) if recipe.torch_backend else ()
        with requirements_file(stubs.PACKAGES if slim else ()) as left_out:
            self.uv(
                f"the toolchain {recipe.name}", *pip, *backend, "--excludes", left_out, *packages
            )


@contextlib.contextmanager
def requirements_file(requirements: Iterable[str]) -> Iterator[str]:
    """Give the name of a temporary file that lists these requirements."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
        print(*requirements, sep="\n", file=file, flush=True)
        yield file.name


def require_linux() -> None:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise UsageError(
            f"nvFuser's wheels are for Linux on x86-64, and this is {platform.system()} on "
            f"{platform.machine()}. Run fusionlab in a container or in WSL 2 (no GPU is needed), "
            "or on Linux name your own build with --python."
        )


def _require_room(recipe: Recipe, needed_gb: int) -> None:
    place = folder(recipe).parent
    if (free := shutil.disk_usage(place).free / 1e9) < needed_gb:
        raise UsageError(
            f"the toolchain {recipe.name} needs {needed_gb} GB in {place}, which has "
            f"{free:.1f} GB free. Make room, or {_USE_ANOTHER_DISK}."
        )


def _cub_requirement(recipe: Recipe) -> str:
    """Return the wheel with the headers that nvFuser's scans and sorts include."""
    major = recipe.cuda.partition(".")[0]
    return f"nvidia-cuda-cccl{'-cu12' if major == '12' else ''}=={recipe.cuda}.*"


def _replace_bundled_nvfuser(target: Path) -> None:
    """Overwrite the nvFuser that torch 2.1 bundles with the wheel's."""
    for bundled in target.glob("lib/*/site-packages/torch/lib/libnvfuser_codegen.so"):
        bundled.unlink()  # uv linked it from its cache, which writing into it would corrupt
        shutil.copy(bundled.parents[2] / "nvfuser" / "lib" / bundled.name, bundled)


def _find_uv() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def _uv_environment() -> dict[str, str]:
    # Beside the toolchains, uv's cache shares their files in place of doubling them.
    defaults = {"UV_CACHE_DIR": str(folders.cache() / "downloads"), "UV_HTTP_TIMEOUT": "300"}
    if index := os.environ.get("PIP_INDEX_URL"):
        defaults["UV_DEFAULT_INDEX"] = index
    return defaults | dict(os.environ) | {"NO_COLOR": "1"}


def _failure_message(what: str, output: str) -> str:
    error = output[max(output.find("error:"), output.find("×"), 0) :].strip()[-1500:]
    remedy = next((text for pattern, text in _REMEDIES if re.search(pattern, error)), "")
    return f"could not install {what}. {remedy}\nuv said: {error}"


def find_python(recipe: Recipe) -> str | None:
    """Return an installed Python that the wheels fit. If there is none, uv downloads one."""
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
