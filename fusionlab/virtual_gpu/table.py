"""The GPUs that can be virtual: the shipped table, and the user's own rows."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path

from fusionlab.errors import UsageError, unknown_name
from fusionlab.model import tables

SHIPPED = Path(__file__).with_name("gpus.csv")
DEFAULT = "h100"
_MAY_BE_ZERO = {"minor", "max_cluster"}


@dataclass(frozen=True)
class VirtualGpu:
    name: str
    title: str
    major: int
    minor: int
    sms: int
    threads_per_sm: int
    blocks_per_sm: int
    shared_per_sm: int
    shared_optin: int
    l2_bytes: int
    memory_gib: int
    memory_khz: int
    bus_bits: int
    sm_mhz: int
    max_cluster: int
    source: str = ""

    def environment(self) -> dict[str, str]:
        """Return the variables from which the C library reads this GPU."""
        return {f"FUSIONLAB_VIRTUAL_{key}": str(value) for key, value in asdict(self).items()}


def load(user_file: Path | None = None) -> dict[str, VirtualGpu]:
    """Return all GPUs by name. A user's row replaces a shipped one of the same name."""
    required = [field.name for field in fields(VirtualGpu) if field.name != "source"]
    gpus = (
        _parse(cells, location) for location, cells in tables.rows([SHIPPED, user_file], required)
    )
    return {gpu.name: gpu for gpu in gpus}


def find(name: str, gpus: dict[str, VirtualGpu]) -> VirtualGpu:
    if name.lower() not in gpus:
        raise UsageError(unknown_name("GPU", name, gpus))
    return gpus[name.lower()]


def _parse(cells: dict[str, str], location: str) -> VirtualGpu:
    numbers = {}
    for field in fields(VirtualGpu):
        cell = cells.get(field.name, "")
        if field.type is int:
            least = 0 if field.name in _MAY_BE_ZERO else 1
            number = tables.whole_number(cell)
            if number is None or number < least:
                raise UsageError(
                    f"{location}: {field.name} must be a whole number from {least} up, not {cell!r}"
                )
            numbers[field.name] = number
    if numbers["shared_optin"] > numbers["shared_per_sm"]:
        raise UsageError(f"{location}: shared_optin cannot be more than shared_per_sm")
    return VirtualGpu(
        name=cells["name"].lower(), title=cells["title"], source=cells.get("source", ""), **numbers
    )
