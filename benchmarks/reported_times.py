"""Sets the estimates of a virtual run beside the times that nvFuser's users reported."""

import csv
import os
import tempfile
from pathlib import Path

from tabulate import tabulate

import fusionlab
from fusionlab.analysis import metrics
from fusionlab.virtual_gpu.table import SHIPPED

CASES = Path(__file__).with_name("cases") / "reported.py"
H100_PCIE = "h100-pcie,H100 PCIe,9,0,114,2048,32,233472,232448,52428800,80,1593000,5120,1755,16"
# Beside those of nvfuser.csv, and in its columns.
MORE = [
    ("a100", "biases and layer norm", "8192x768", "half", "27.4", "NVIDIA/Fuser 419"),
    ("a100", "biases and layer norm", "8192x1024", "half", "33.7", "NVIDIA/Fuser 419"),
    ("a100", "layer norm backward", "128x128", "half", "21.8", "NVIDIA/Fuser 587"),
    ("a100", "layer norm backward", "128x256", "half", "19.4", "NVIDIA/Fuser 587"),
    ("a100", "layer norm backward", "128x384", "half", "20.8", "NVIDIA/Fuser 587"),
    ("a100", "layer norm backward", "16384x16384", "half", "1245", "NVIDIA/Fuser 494"),
    ("a100", "layer norm backward", "16384x20480", "half", "2767", "NVIDIA/Fuser 494"),
    ("h100", "column sum", "8192x3072", "half", "34", "NVIDIA/Fuser 2281"),
]
# These sources give a span around the launch, such as that between two CUDA events. Published runs
# of nvbench show 2.5 to 4 µs more for such a span than for one kernel in a batch.
SPANS, SPAN_US = {"419", "587", "2281"}, 3
HEADERS = [
    "Fusion",
    "Shape",
    "GPU",
    "Reported (µs)",
    "Kernels (µs)",
    "Estimated",
    "Error",
    "In the range",
]


def compared(gpu, op, shape, dtype, us, source):
    name = op.lower().replace(" ", "_")
    reported = float(us) - (SPAN_US if SPANS & set(source.split()) else 0)
    results = fusionlab.run(
        CASES, keyword=name, params={"shape": shape}, gpu=gpu.lower().replace(" ", "-")
    )
    (time,) = (result.time for result in results if result.case == name)
    error = f"{time.us / reported - 1:+.0%}"
    is_held = time.low_us <= reported <= time.high_us
    return [
        op,
        shape,
        gpu,
        us,
        f"{reported:g}",
        metrics.gpu_time(time, with_range=True),
        error,
        "yes" if is_held else "no",
        source,
    ]


def table(folder):
    _, *rows = csv.reader((folder / "nvfuser.csv").read_text().splitlines())
    with tempfile.TemporaryDirectory() as config:
        os.environ["FUSIONLAB_CONFIG"] = config
        header = SHIPPED.read_text().splitlines()[0]
        Path(config, "gpus.csv").write_text(f"{header}\n{H100_PCIE}\n")
        found = sorted(compared(*row) for row in [*rows, *MORE])
    return tabulate(found, [*HEADERS, "Source"], "pipe", disable_numparse=True)
