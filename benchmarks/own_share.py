"""Runs in a toolchain, and times fusionlab's own steps for one variant of cases/sizes.py.

Usage: own_share.py record|read CASE N. The program passes between the two as JSON.
"""

import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from fusionlab.dumps import segments
from fusionlab.model.codec import decode, encode
from fusionlab.model.messages import Observation
from fusionlab.model.program import Program
from fusionlab.worker.jobs import casefile, inspection, warm_up

FILE = Path(__file__).with_name("cases") / "sizes.py"


def record(case, n):
    source = FILE.read_text()
    index = source.partition(f"def {case}(")[0].count("@case") - 1
    began = time.perf_counter()
    program = encode(casefile.record_case(str(FILE), source, index, {}, {"n": n}).program)
    decode(Program, json.loads(json.dumps(program)))
    return {"seconds": time.perf_counter() - began, "program": program}


def read(case, n):
    captured, seen = inspection.capture(decode(Program, json.load(sys.stdin)))
    began = time.perf_counter()
    seen = replace(seen, **vars(segments.read(seen.program, captured)))
    decode(Observation, json.loads(json.dumps(encode(seen))))
    return {"seconds": time.perf_counter() - began}


warm_up()
answer = os.fdopen(os.dup(1), "w")  # nvFuser's dumps take standard output
step = {"record": record, "read": read}[sys.argv[1]]
print(json.dumps(step(sys.argv[2], int(sys.argv[3]))), file=answer, flush=True)
