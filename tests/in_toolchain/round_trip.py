"""Prints each generated program as a script, runs that through the recorder, and compares."""

import json
from dataclasses import replace

from generated import programs

from fusionlab.model.codec import decode, encode
from fusionlab.model.messages import Executed
from fusionlab.transforms.script import to_script
from fusionlab.worker import inputs
from fusionlab.worker.script import run_script

inputs.watch_randint()
different = []
for seed, _, program in programs(200):
    events = []
    run_script("printed.py", to_script(program), {}, [0], lambda *event: events.append(event))  # noqa: B023
    again = decode(Executed, events[0][1]).recording.program
    again = replace(again, ops=tuple(replace(op, line=None) for op in again.ops))
    if json.dumps(encode(again)) != json.dumps(encode(program)):
        different.append(seed)
print(json.dumps({"last_seed": seed, "different": different}))
