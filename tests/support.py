"""Running the real command, and building results by hand for tests that need no compiler."""

import json
import os
import subprocess
import sys
import textwrap
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

from fusionlab.analysis import findings, times
from fusionlab.model.result import Gpu, Launch, Result, Segment, SegmentOp, Tensor, Toolchain

ROOT = Path(__file__).parents[1]
DATA = Path(__file__).with_name("data")
COMMAND = [sys.executable, "-m", "fusionlab"]
PRELUDE = """\
import torch
from fusionlab import case

def cuda(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda")

"""
FIRST = """
def fine(fd):
    x = cuda(64)
    fd.add_output(fd.ops.neg(fd.from_pytorch(x)))
    return [x]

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
    def report(self):
        (file,) = [f for f in self.folder.glob("reports/*.md") if not f.name.endswith(".full.md")]
        return file.read_text()


def fusionlab(folder, *arguments, env=None, stdin=None):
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


def run(folder, *arguments, gpu="h100", **options):
    """`fusionlab run`, on a virtual GPU even where there is a real one."""
    return fusionlab(folder, "run", *arguments, "--gpu", gpu, "--json", "-", **options)


def write_cases(folder, body, name="cases.py"):
    file = Path(folder, name)
    file.write_text(PRELUDE + textwrap.dedent(body))
    return file


def run_cases(folder, body, *arguments, **options):
    return run(folder, write_cases(folder, body).name, *arguments, **options)


def line_of(body, text):
    """The line that `text` has in the file that `write_cases` makes of `body`."""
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


def wheel(folder, name):
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", "")
        info = f"{name}-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


H100 = Gpu("h100", True, "H100 SXM", 3352.3)
TOOLCHAIN = Toolchain("cu128-torch210", "0.2.36.dev20260301", "2.10.0", "12.8")


def tensor(name, size=1_000_000, **fields):
    defaults = {"label": name, "dtype": "float", "shape": (size // 4,), "bytes": size}
    return Tensor(name, **defaults | {"base": name, "base_bytes": size} | fields)


def segment(scheduler="pointwise", reads=(), origin="generated", **fields):
    inputs = tuple(tensor(each) if isinstance(each, str) else each for each in reads)
    defaults = {
        "ops": (SegmentOp("exp", 7, 1),),
        "inputs": inputs,
        "bytes": sum(each.bytes for each in (*inputs, *fields.get("outputs", ()))),
        "launches": (Launch(origin, "kernel", (8, 1, 1), (128, 1, 1)),) if origin else (),
    }
    return Segment(scheduler, **defaults | fields)


def result(*segments, **fields):
    """An estimated result with its findings."""
    defaults = {"case": "demo", "params": {}, "gpu": H100, "toolchain": TOOLCHAIN, "file": "a.py"}
    timed = times.estimated(Result(segments=segments, **defaults | fields))
    return Result(**vars(timed) | {"findings": findings.find(timed)})
