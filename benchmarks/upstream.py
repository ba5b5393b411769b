"""Runs nvFuser's own value tests on the executor, and its tutorial of hand schedules.

python benchmarks/upstream.py PATH    (a checkout of NVIDIA/Fuser)
"""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path

from fusionlab.jobs import RunStandalone
from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.runner import pipeline
from fusionlab.sources import files
from fusionlab.targets.target import open_targets

FILE = "python/direct/test_python_frontend.py"
# Each test is there twice: the other time goes through nvFuser's LRU cache, with the same kernels.
SELECTION = "not lru_cache and not test_issue4888"  # that one needs tens of gigabytes
PACKAGES = ("pytest>=8,<10", "expecttest", "looseversion", "numpy")
TUTORIAL = "python/direct/test_tutorial.py"
ONLY_INSPECT = {"test_tutorial_reshape", "test_tutorial_id_model_reshape_analysis"}  # the IR
MEANT_TO_FAIL = "Selected invalid number of threads"  # one test shows a block that is too large
MAX_FAILURES = 1
SECONDS = 3600


def outcomes(checkout, file, selection, gpu):
    """Return "passed", "skipped" or why it failed, for each test."""
    request = Request(gpu=(gpu,), packages=PACKAGES, timeout=SECONDS, values=True)
    printed, listener = [], Listener()
    listener.printed = printed.append
    script = Path(__file__).with_name("upstream_in_worker.py").resolve()
    with (
        open_targets(request, listener) as (target,),
        tempfile.NamedTemporaryFile("r") as saved,
    ):
        call = f"main({str(checkout)!r}, {[file, '-k', selection]}, {saved.name!r})"
        target.run(RunStandalone(str(script), f"{script.read_text()}\n{call}"))
        return json.load(saved) or sys.exit("No test ran:\n" + "".join(printed))


def tutorial(checkout, gpu):
    """Run the tutorial as `fusionlab run` does. Return what is amiss with each of its tests."""
    path = checkout / "tests" / TUTORIAL
    request = Request((path,), gpu=(gpu,), packages=PACKAGES[1:], timeout=SECONDS)
    listener = Listener()
    listener.printed = lambda text: None
    run = pipeline.run(files.find(request.paths), request, listener)
    amiss = {}
    for test in re.findall(r"^def (test_\w+)", path.read_text(), re.M):
        own = [each for each in run.results if each.case == test]
        faults = [note for note in run.notes if re.search(f"(ran|skips) `{test}`", note)]
        faults += [each.error for each in own if each.error and MEANT_TO_FAIL not in each.error]
        faults += [note for each in own for note in each.notes if "was not applied" in note]
        faults += [r.check.detail for r in own if r.check and r.check.outcome != "equal"]
        if test not in ONLY_INSPECT and not any(each.plan == "manual" for each in own):
            faults.append("no hand schedule ran")
        amiss[test] = faults
    schedules = sum(each.plan == "manual" and not each.error for each in run.results)
    return amiss, schedules


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--file", default=FILE, help="another file, from the folder tests")
    parser.add_argument("-k", default=SELECTION, help="as for pytest")
    parser.add_argument("--gpu", default="h100")
    given = parser.parse_args()
    if not (given.checkout / "tests" / given.file).is_file():
        parser.error(f"{given.checkout} has no tests/{given.file}: name a checkout of NVIDIA/Fuser")
    found = outcomes(given.checkout.resolve(), given.file, given.k, given.gpu)
    ran = {test: outcome for test, outcome in found.items() if outcome != "skipped"}
    failed = {test: outcome for test, outcome in ran.items() if outcome != "passed"}
    for test, why in failed.items():
        print(f"{test}: {why}")
    print(f"{len(ran) - len(failed)} of {len(ran)} pass; {len(found) - len(ran)} skip themselves.")
    amiss = {}
    if given.file == FILE:
        amiss, schedules = tutorial(given.checkout.resolve(), given.gpu)
        for test, faults in amiss.items():
            print(*(f"{test}: {each}\n" for each in faults), sep="", end="")
        passed = sum(not faults for faults in amiss.values())
        print(f"Tutorial: {passed} of {len(amiss)} pass, with {schedules} hand schedules checked.")
    return int(len(failed) > MAX_FAILURES or any(amiss.values()))


if __name__ == "__main__":
    sys.exit(main())
