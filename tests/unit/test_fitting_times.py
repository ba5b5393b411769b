"""benchmarks/times.py, on runs whose launches took made-up times."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.results import H100, result, segment, tensor

from fusionlab.results import saved
from fusionlab.results.hardware import Work
from fusionlab.results.result import Launch

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "times.py"
LAUNCH_US, SHARE = 3.4, 0.6


def kernel(size, is_measured=True):
    us = LAUNCH_US + size / H100.peak_gb_s / 1e3 / SHARE if is_measured else None
    launch = Launch("generated", grid=(1,), us=us, work=Work(slots=1))
    return segment(reads=[tensor(f"T{size}", size, role="input")], launches=(launch,))


def fit(folder, *segments):
    (folder / "run.json").write_text(saved.to_json(saved.Run((result(*segments),))))
    return subprocess.run(
        [sys.executable, SCRIPT, folder], check=False, capture_output=True, text=True
    )


def constants(printed):
    return {name: float(x) for name, x in re.findall(r"(\w+) is fitted as ([\d.]+),", printed)}


def test_a_saved_run_alone_gives_the_launch_and_the_share_of_bandwidth(tmp_path):
    uncounted = segment(reads="a", launches=(Launch("generated", us=900.0),))
    by_aten = replace(kernel(10**6), launches=(Launch("aten", us=3.0),))
    kernels = [kernel(4**power) for power in range(4, 16)]
    printed = fit(tmp_path, *kernels, kernel(7, is_measured=False), uncounted, by_aten).stdout
    expected = {"launch_us": LAUNCH_US, "memory_share": SHARE}
    assert constants(printed) == pytest.approx(expected, rel=0.02)
    assert re.search(r"generated kernels +\| h100 +\| 10 folds +\| +12 \| [01]% ", printed)
    assert re.search(r"ATen's kernels +\| h100 +\| as shipped +\| +1 \|", printed)


def test_small_kernels_tell_nothing_of_bandwidth(tmp_path):
    assert constants(fit(tmp_path, *map(kernel, (64, 256, 1024))).stdout).keys() == {"launch_us"}


def test_a_run_without_measured_launches_is_refused(tmp_path):
    done = fit(tmp_path, kernel(64, is_measured=False))
    assert done.returncode == 2 and "no run with measured launches" in done.stderr
