"""The commands that are about this machine."""

from tabulate import tabulate

from fusionlab import places
from fusionlab.runner.targets import virtual_gpus


def gpus() -> None:
    rows = [
        [
            *(gpu.name, gpu.title, f"{gpu.major}.{gpu.minor}", gpu.sms, gpu.memory_gib),
            *(round(gpu.memory_khz * gpu.bus_bits * 2.5e-7), gpu.source),
        ]
        for gpu in virtual_gpus().values()
    ]
    headers = ["Name", "GPU", "Capability", "SMs", "GiB", "Peak GB/s", "Figures from"]
    print(tabulate(rows, headers, floatfmt=".1f"))
    print(f"\nAdd your own as rows of {places.config() / 'gpus.csv'}: see docs/virtual-gpu.md.")
