"""Running the command, and reading the JSON that it prints."""

import atexit
import io
import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from fusionlab.cli import main
from fusionlab.targets import target
from fusionlab.targets.pool import AnswerCache, WorkerPool

COMMAND = [sys.executable, "-m", "fusionlab"]
PRELUDE = """\
import torch
from fusionlab import case

def cuda(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda")

"""
FINE = """
def fine(fd):
    x = cuda(64)
    fd.add_output(fd.ops.neg(fd.from_pytorch(x)))
    return [x]
"""
FIRST = f"""{FINE}
@case
def first(fd):
    return fine(fd)
"""


@dataclass
class Ran:
    status: int
    out: str
    err: str
    folder: Path

    @property
    def results(self):
        assert self.out, self.err
        return json.loads(self.out)["results"]

    def __getitem__(self, case):
        (result,) = [result for result in self.results if result["case"] == case]
        return result

    @property
    def page(self):
        (file,) = [f for f in self.folder.glob("reports/*.md") if not f.name.endswith(".full.md")]
        return file.read_text()

    @property
    def report(self):
        """The full report."""
        full = list(self.folder.glob("reports/*.full.md"))
        return full[0].read_text() if full else self.page


class LastingAnswers(AnswerCache):
    def next_run(self):
        pass


# As under --watch, the next test need not import torch, nor compile the same fusion again.
WARM = WorkerPool(LastingAnswers())
atexit.register(WARM.close)


class Borrowed:
    """Stands for the pool that a run makes for itself, and closes at its end."""

    def __getattr__(self, name):
        return getattr(WARM, name)

    def close(self):
        pass


@contextmanager
def warm_workers():
    """Give every run in this block the shared workers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, "WorkerPool", Borrowed)
        patch.delenv("PYTEST_CURRENT_TEST", raising=False)  # a worker inherits the environment
        yield


def fusionlab(folder, *arguments, env=None, stdin=None, cold=False):
    """Run the command on warm workers, unless it needs an environment or an input of its own."""
    if cold or stdin or any(not name.startswith("NVFUSER_") for name in env or ()):
        return in_subprocess(folder, *arguments, env=env, stdin=stdin)
    with warm_workers():
        return in_process(folder, *arguments, env=env)


def in_subprocess(folder, *arguments, env=None, stdin=None):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **(env or {})},
        input=stdin or "",
        capture_output=True,
        text=True,
        check=False,
    )
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return Ran(done.returncode, done.stdout, done.stderr, Path(folder))


def in_process(folder, *arguments, env=None):
    """Call the command's `main` in this process."""
    out, err = io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.chdir(folder)
        patch.setattr(sys, "argv", ["fusionlab", *map(str, arguments)])
        patch.setattr(signal, "signal", lambda *_: None)  # pytest keeps its own handlers
        for name, value in (env or {}).items():
            patch.setenv(name, value)
        with pytest.raises(SystemExit) as ended:
            main()
    return Ran(ended.value.code, out.getvalue(), err.getvalue(), Path(folder))


def run(folder, *arguments, gpu="h100", checks=False, **options):
    """Call `fusionlab run`, on a virtual GPU even where there is a real one.

    It spares the default check of values, unless `checks` is set.
    """
    if not (checks or gpu.startswith("cuda") or "--values" in arguments):
        arguments = (*arguments, "--no-values")
    return fusionlab(folder, "run", *arguments, "--gpu", gpu, "--json", "-", **options)


def write_cases(folder, body, name="cases.py"):
    file = Path(folder, name)
    file.write_text(PRELUDE + textwrap.dedent(body))
    return file


def run_cases(folder, body, *arguments, **options):
    return run(folder, write_cases(folder, body).name, *arguments, **options)


def line_of(body, text):
    """Return the line that `text` has in the file that `write_cases` makes of `body`."""
    lines = (PRELUDE + body).splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if text in line]
    return number


def schedulers(result):
    return [segment["scheduler"] for segment in result["segments"]]


def launches(result, origin=None):
    every = [launch for segment in result["segments"] for launch in segment["launches"]]
    return [launch for launch in every if origin in (None, launch["origin"])]


def found(result, kind="horizontal-miss"):
    return [finding for finding in result["findings"] if finding["kind"] == kind]
