"""The GPUs that can be virtual: the shipped table, and the user's own rows."""

import csv
import io
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from fusionlab.errors import UsageError, unknown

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
        """The variables from which the C library reads this GPU."""
        return {f"FUSIONLAB_VIRTUAL_{key}": str(value) for key, value in asdict(self).items()}


def load(user_file: Path | None = None) -> dict[str, VirtualGpu]:
    """All GPUs by name. A row of the user's replaces a shipped one of the same name."""
    files = [SHIPPED, user_file] if user_file and user_file.exists() else [SHIPPED]
    return {gpu.name: gpu for file in files for gpu in _read(file)}


def find(name: str, gpus: dict[str, VirtualGpu]) -> VirtualGpu:
    if name.lower() not in gpus:
        raise UsageError(unknown("GPU", name, gpus))
    return gpus[name.lower()]


def _read(file: Path) -> Iterator[VirtualGpu]:
    try:
        rows = csv.DictReader(io.StringIO(file.read_text(encoding="utf-8-sig")))
        for row in rows:
            yield _parse(row, f"{file}:{rows.line_num}")
    except (OSError, UnicodeError, csv.Error) as error:
        raise UsageError(f"{file}: cannot read it as a UTF-8 CSV file: {error}") from error


def _parse(row: dict[str, str], place: str) -> VirtualGpu:
    cells = {key.strip(): (cell or "").strip() for key, cell in row.items() if key}
    numbers = {}
    for field in fields(VirtualGpu):
        cell = cells.get(field.name, "")
        if not cell and field.name != "source":
            raise UsageError(f"{place}: the column {field.name} is missing or empty")
        if field.type is int:
            least = 0 if field.name in _MAY_BE_ZERO else 1
            if not cell.isdecimal() or int(cell) < least:
                raise UsageError(
                    f"{place}: {field.name} must be a whole number from {least} up, not {cell!r}"
                )
            numbers[field.name] = int(cell)
    if numbers["shared_optin"] > numbers["shared_per_sm"]:
        raise UsageError(f"{place}: shared_optin cannot be more than shared_per_sm")
    return VirtualGpu(
        name=cells["name"].lower(), title=cells["title"], source=cells.get("source", ""), **numbers
    )
