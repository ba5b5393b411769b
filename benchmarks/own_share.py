"""Runs in a toolchain, and times fusionlab's own steps for one variant.

Usage: own_share.py record CASE N, for a case of cases/sizes.py. Or own_share.py read|sample|races,
with a program's JSON as input.
"""

import json
import os
import pickle
import sys
import time
from dataclasses import replace
from pathlib import Path

from fusionlab.dumps import segments
from fusionlab.ir.program import Program
from fusionlab.jobs import Abilities, ExecutorSettings, ListCases
from fusionlab.plans import NvFuser
from fusionlab.results.codec import decode, encode
from fusionlab.virtual_gpu.driver import build
from fusionlab.worker import fork
from fusionlab.worker.execution import eager
from fusionlab.worker.gpu import device
from fusionlab.worker.jobs import warm_up
from fusionlab.worker.nvfuser import sampling
from fusionlab.worker.plans.nvfuser import OnNvFuser
from fusionlab.worker.record import case_file

FILE = Path(__file__).with_name("cases") / "sizes.py"


def record(case, n):
    source = FILE.read_text()
    began = time.perf_counter()
    cases = {
        each.function.__name__: each
        for each in case_file.load_cases(ListCases(str(FILE), source, None))
    }
    program = case_file.record_case(cases[case], {"n": int(n)}).program
    pickle.loads(fork.pickled(program))
    return {"seconds": time.perf_counter() - began, "program": encode(program)}


def observe():
    program = decode(Program, json.load(sys.stdin))
    return program, OnNvFuser(NvFuser(), program).observe()


def read():
    program, seen = observe()
    began = time.perf_counter()
    seen = pickle.loads(fork.pickled(seen))
    segments.read(replace(program, values=seen.values), seen.dumps)
    return {"seconds": time.perf_counter() - began}


def sample():
    taken = []

    def timed(function):
        def call(*arguments):
            began = time.perf_counter()
            returned = function(*arguments)
            taken.append(time.perf_counter() - began)
            return returned

        return call

    sampling.count, sampling.samples_us = timed(sampling.count), timed(sampling.samples_us)
    observe()
    return {"seconds": sum(taken)}


def races():
    """Return the least time of the program's kernels on the executor, with and without races."""
    os.environ["LD_PRELOAD"] = ""  # for the C compiler
    settings = ExecutorSettings(tuple(build.compiler()), str(Path.cwd()), 1 << 40)
    device.abilities = Abilities(computes_values=True, executor=settings)
    eager.start(settings)
    execute = OnNvFuser(NvFuser(), decode(Program, json.load(sys.stdin))).executor()
    taken = {True: [], False: []}
    for finds_races in (True, False) * 4:
        eager.current.executor.finds_races = finds_races
        eager.current.watch_writes()
        began = time.perf_counter()
        execute()
        taken[finds_races].append(time.perf_counter() - began)
    return [min(each) for each in taken.values()]


warm_up()
answer = os.fdopen(os.dup(1), "w")  # nvFuser's dumps take standard output
step = {"record": record, "read": read, "sample": sample, "races": races}[sys.argv[1]]
print(json.dumps(step(*sys.argv[2:])), file=answer, flush=True)
