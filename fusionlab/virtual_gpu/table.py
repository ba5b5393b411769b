"""The GPUs that can be virtual: the shipped table, and the user's own rows."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from fusionlab import tables
from fusionlab.errors import UsageError, unknown_name
from fusionlab.results.hardware import Hardware, Limits, Peaks
from fusionlab.results.result import Gpu

SHIPPED = Path(__file__).with_name("gpus.csv")
DEFAULT = "h100"
_MAY_BE_ZERO = {"minor", "max_cluster"}
_MAX_BANDWIDTH_GAP = 0.05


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
    peaks: Peaks = field(default_factory=Peaks)

    @property
    def peak_gb_s(self) -> float:
        return round(self.memory_khz * self.bus_bits * 2.5e-7, 1)

    @property
    def hardware(self) -> Hardware:
        limits = Limits(
            self.threads_per_sm, self.blocks_per_sm, self.shared_per_sm, self.shared_optin
        )
        capability = self.major, self.minor
        return Hardware(capability, self.sms, self.sm_mhz, self.l2_bytes, self.peaks, limits)

    def environment(self) -> dict[str, str]:
        """Return the variables from which the C library reads this GPU."""
        return {f"FUSIONLAB_VIRTUAL_{name}": str(getattr(self, name)) for name in _REQUIRED}


_REQUIRED = [each.name for each in fields(VirtualGpu) if each.name not in ("source", "peaks")]


def load(user_file: Path | None = None) -> dict[str, VirtualGpu]:
    """Return all GPUs by name. A user's row replaces a shipped one of the same name."""
    rows = list(tables.rows([SHIPPED], _REQUIRED))
    shipped = [cells for _, cells in rows]
    rows += tables.rows([user_file], _REQUIRED)
    gpus = (_parse(cells, location, shipped) for location, cells in rows)
    return {gpu.name: gpu for gpu in gpus}


def find(name: str, gpus: dict[str, VirtualGpu]) -> VirtualGpu:
    if name.lower() not in gpus:
        raise UsageError(unknown_name("GPU", name, gpus))
    return gpus[name.lower()]


def twin_of(gpu: Gpu, gpus: dict[str, VirtualGpu]) -> VirtualGpu:
    """Return a virtual GPU with a real one's figures.

    A driver does not tell the largest cluster, which is therefore the table's. Nor does it tell the
    peaks: the twin takes them, and its name, from the row of the same model if there is one.
    """
    real = gpu.hardware
    assert real and real.limits  # every target describes it
    alike = [each for each in gpus.values() if each.major == real.capability[0]]
    row = next((each for each in reversed(alike) if _is_same_model(each, gpu)), None)
    name = row.name if row else f"twin of {gpu.name}"
    return VirtualGpu(
        *(name, gpu.title or gpu.name, *real.capability, real.sms),
        **asdict(real.limits),
        l2_bytes=real.l2_bytes,
        memory_gib=1024,  # no kernel depends on it
        memory_khz=round((gpu.peak_gb_s or 1000) * 1000),
        bus_bits=4000,
        sm_mhz=real.sm_mhz,
        max_cluster=max((each.max_cluster for each in ([row] if row else alike)), default=0),
        peaks=row.peaks if row else Peaks(),
    )


def _is_same_model(row: VirtualGpu, gpu: Gpu) -> bool:
    words = (gpu.title or "").lower().replace("rtx ", "rtx").replace("-", " ").split()
    return (
        row.name.partition("-")[0] in words
        and bool(gpu.hardware and gpu.hardware.sms == row.sms)
        and abs(row.peak_gb_s / (gpu.peak_gb_s or 1) - 1) <= _MAX_BANDWIDTH_GAP
    )


def _parse(cells: dict[str, str], location: str, shipped: list[dict[str, str]]) -> VirtualGpu:
    def number(column: str) -> int:
        least, cell = 0 if column in _MAY_BE_ZERO else 1, cells[column]
        parsed = tables.whole_number(cell, [int(row[column]) for row in shipped if row[column]])
        if parsed is None or parsed < least:
            raise UsageError(
                f"{location}: {column} must be a whole number from {least} up, not {cell!r}"
            )
        return parsed

    numbers = {each.name: number(each.name) for each in fields(VirtualGpu) if each.type is int}
    if numbers["shared_optin"] > numbers["shared_per_sm"]:
        raise UsageError(f"{location}: shared_optin cannot be more than shared_per_sm")
    peaks = Peaks(
        **{each.name: number(each.name) for each in fields(Peaks) if cells.get(each.name)}
    )
    name, source = cells["name"].lower(), cells.get("source", "")
    return VirtualGpu(name, cells["title"], source=source, peaks=peaks, **numbers)
