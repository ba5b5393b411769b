"""Running a @torch_case under Thunder, and recording its regions."""

from collections.abc import Callable

from fusionlab.model.answers import TracedRegion
from fusionlab.model.jobs import Directions, TraceModel
from fusionlab.worker.record.pytorch import tracing


def run(job: TraceModel, send: Callable[[TracedRegion], None]) -> Directions:
    return tracing.run(job, send)
