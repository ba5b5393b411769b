"""Records what toolchains print for test_old_dumps.py: `python tests/record_dumps.py NAME...`."""

import gzip
import json
import os
import subprocess
import sys

from support import DATA, ROOT

import fusionlab
from fusionlab import places
from fusionlab.model.codec import encode
from fusionlab.toolchains import install, probe, table
from fusionlab.virtual_gpu import build
from fusionlab.virtual_gpu.table import load

SOURCES = [ROOT / "cases" / "bart_attn.py", DATA / "repros" / "dependent.py"]
CAPTURE = """
import json, os, sys
from fusionlab.model.codec import decode, encode
from fusionlab.model.program import Program
from fusionlab.worker.inspection import capture
answer = os.fdopen(os.dup(1), "w")
captured, seen = capture(decode(Program, json.load(sys.stdin)))
print(json.dumps(encode([seen.program, captured])), file=answer, flush=True)
"""

for name in sys.argv[1:]:
    results = fusionlab.run(*SOURCES, dtype="half", gpu="h100", toolchain=name)
    python = probe.require(str(install.executable(table.find(name))))
    environment = {
        **os.environ,
        **build.preload_environment(build.library(python.header_folders(), places.cache())),
        **load()["h100"].environment(),
        "PYTHONPATH": str(ROOT),
        "FUSIONLAB_VIRTUAL_RUN": "1",
        "TORCH_NVFUSER_LIBRARY_PATH": f"{os.devnull}/",
    }
    recorded = {}
    for result in results:
        given = json.dumps(encode(result.program))
        command = [python.executable, "-c", CAPTURE]
        answer = subprocess.check_output(command, input=given, env=environment, text=True)
        recorded[result.case] = json.loads(answer)
    data = gzip.compress(json.dumps(recorded).encode(), mtime=0)
    (DATA / "dumps" / f"{name}.json.gz").write_bytes(data)
