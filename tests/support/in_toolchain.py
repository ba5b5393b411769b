"""Running the programs of tests/compiler/in_toolchain/, which need torch."""

import json
from contextlib import nullcontext

from fusionlab.jobs import RunStandalone
from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.targets.target import open_targets
from support import ROOT
from support.command import warm_workers

PROGRAMS = ROOT / "tests" / "compiler" / "in_toolchain"


def in_toolchain(name, warm=True, folder=PROGRAMS, packages=()):
    """Run a program in a worker's fork, as one of `folder`. Return the JSON that it prints last."""
    file, printed, listener = PROGRAMS / name, [], Listener()
    listener.printed = printed.append
    request = Request(gpu=("h100",), timeout=600, packages=packages)
    with warm_workers() if warm else nullcontext(), open_targets(request, listener) as (target,):
        target.run(RunStandalone(str(folder / name), file.read_text()))
    return json.loads(printed[0].splitlines()[-1])
