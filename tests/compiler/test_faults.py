"""Whatever happens to a run, no finished result is lost, and no process is left."""

import json
import os
import signal
import subprocess

import pytest
from support.command import COMMAND, FIRST, fusionlab, run_cases, write_cases
from support.processes import interruptible, is_alive, wait_until

STUCK = (
    FIRST
    + """
import os, pathlib, subprocess, time

@case(n=[0, 1])
def stuck(fd, n):
    if os.path.exists("go on"):
        return fine(fd)
    daemon = subprocess.Popen(["sleep", "1000"], start_new_session=True)
    child = subprocess.Popen(["sleep", "1000"])
    pids = f"{os.getppid()} {os.getpid()} {child.pid} {daemon.pid}"
    pathlib.Path(f"pids{n}.tmp").write_text(pids)
    os.rename(f"pids{n}.tmp", f"pids{n}")
    time.sleep(1000)
"""
)


def start_stuck(folder):
    """A run whose first variant has finished, and the processes of its second."""
    write_cases(folder, STUCK)
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]  # so one variant at a time
    command = interruptible(
        [*one_core, *COMMAND, "run", "cases.py", "--gpu", "h100"],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    wait_until((folder / "pids0").exists)
    return command, list(map(int, (folder / "pids0").read_text().split()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_an_interrupt_keeps_what_finished_and_leaves_no_process(tmp_path, number):
    command, pids = start_stuck(tmp_path)
    command.send_signal(number)
    assert command.wait(60) == 130
    assert not any(map(is_alive, pids))
    saved = json.loads((tmp_path / "reports" / "cases-h100-interrupted.json").read_text())
    assert [result["case"] for result in saved["results"]] == ["first"]
    assert (saved["partial"], "1 of 3" in saved["notes"][0]) == (True, True)
    assert names(tmp_path) == [f"cases-h100-interrupted.{end}" for end in ("full.md", "json", "md")]


def names(folder):
    return sorted(file.name for file in (folder / "reports").iterdir())


def test_a_killed_command_leaves_its_finished_results_and_no_process(tmp_path):
    command, pids = start_stuck(tmp_path)
    command.kill()
    command.wait()
    wait_until(lambda: not any(map(is_alive, pids)))
    (left,) = (tmp_path / "reports").iterdir()
    report = fusionlab(tmp_path, "report", left).report
    assert "## `first`" in report
    assert report.split("\n")[2].startswith("**Partial results: the run did not finish.")
    assert f"left its finished results in reports/{left.name}" in (
        run_cases(tmp_path, STUCK, "-k", "first").err
    )


@pytest.mark.parametrize(
    ("victim", "cause"), [(0, "its worker was killed"), (1, "SIGKILL")], ids=["parent", "fork"]
)
def test_a_killed_worker_costs_one_row(tmp_path, victim, cause):
    command, pids = start_stuck(tmp_path)
    (tmp_path / "go on").touch()
    os.kill(pids[victim], signal.SIGKILL)
    assert command.wait(120) == 1
    results = json.loads((tmp_path / "reports" / "cases-h100.json").read_text())["results"]
    assert [result["status"] for result in results] == ["ok", "crash", "ok"]
    assert cause in results[1]["error"]
    assert not any(map(is_alive, pids))


def test_processes_that_flood_and_never_end_are_ended(tmp_path):
    body = """
@case
def spawns(fd):
    started = [subprocess.Popen(["yes"], start_new_session=apart) for apart in (False, True)]
    started.append(subprocess.Popen(["sleep", "1000"], start_new_session=True))
    pathlib.Path("pids").write_text(" ".join(str(each.pid) for each in started))
    return fine(fd)
"""
    ran = run_cases(tmp_path, STUCK + body, "-k", "spawns", cold=True)
    assert (ran.status, ran["spawns"]["status"]) == (0, "ok")
    assert len(ran.err) < 100_000
    assert not any(map(is_alive, (tmp_path / "pids").read_text().split()))


def test_results_that_their_folder_refuses_are_saved_elsewhere(tmp_path):
    body = """
@case
def spoils(fd):
    os.rmdir("reports")
    pathlib.Path("reports").touch()
    return fine(fd)
"""
    (tmp_path / "tmp").mkdir()
    ran = run_cases(tmp_path, STUCK + body, "-k", "spoils", env={"TMPDIR": str(tmp_path / "tmp")})
    (rescued,) = tmp_path.glob("tmp/fusionlab-*/*.json")
    assert ran.status == 2
    assert f"Not a directory. The results are in {rescued}" in ran.err
    assert rescued.read_text() == ran.out


def test_two_runs_at_once_share_a_cache_and_a_folder(tmp_path, toolchain_python):
    """The cache is new, so both build the virtual GPU."""
    write_cases(tmp_path, STUCK)
    arguments = ["run", "cases.py", "-k", "first", "--gpu", "h100", "--python", toolchain_python]
    options = {"cwd": tmp_path, "env": os.environ | {"FUSIONLAB_CACHE": str(tmp_path / "cache")}}
    both = [subprocess.Popen([*COMMAND, *arguments], **options) for _ in range(2)]
    assert [command.wait(300) for command in both] == [0, 0]
    _, saved, _ = names(tmp_path)
    assert json.loads((tmp_path / "reports" / saved).read_text())["results"][0]["status"] == "ok"


def test_a_toolchain_whose_torch_is_damaged_gets_a_remedy(tmp_path):
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / "torch.py").write_text("raise ImportError('libtorch.so: too short')")
    damaged = {"PYTHONPATH": str(tmp_path / "damaged")}
    ran = run_cases(tmp_path, STUCK, env=damaged)
    assert ran.status == 2
    assert "run `fusionlab toolchains remove cu128-torch210`" in ran.err
    assert "libtorch.so: too short" in ran.err
