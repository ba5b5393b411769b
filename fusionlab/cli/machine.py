"""The commands that are about this machine."""

from tabulate import tabulate

from fusionlab import places
from fusionlab.cli.display import display
from fusionlab.errors import UsageError, unknown
from fusionlab.model.words import size
from fusionlab.runner.selection import split
from fusionlab.runner.targets import virtual_gpus
from fusionlab.toolchains import install, table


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


def toolchains(action: str, names: list[str]) -> None:
    if action not in (actions := ("list", "install", "remove")):
        raise UsageError(unknown("action", action, actions))
    recipes = [table.find(name) for name in split(names)]
    if action != "list" and not recipes:
        raise UsageError(f"name the toolchains to {action}; `fusionlab toolchains` lists them")
    with display() as shown:
        for recipe in recipes if action != "list" else ():
            (shown.installer.python if action == "install" else shown.installer.remove)(recipe)
    rows = [
        [
            recipe.name + " (default)" * (recipe.name == table.DEFAULT),
            *(pin.rpartition("==")[2] for pin in (recipe.nvfuser, recipe.torch)),
            *(recipe.cuda, " or ".join(recipe.pythons)),
            size(installed) if (installed := install.size(recipe)) else "no",
        ]
        for recipe in recipes or table.load().values()
    ]
    print(
        tabulate(
            rows, ["Name", "nvFuser", "torch", "CUDA", "Python", "Installed"], disable_numparse=True
        )
    )
    print(
        f"\nThey are kept in {places.cache() / 'toolchains'}. Add your own to {table.user_file()}."
    )
