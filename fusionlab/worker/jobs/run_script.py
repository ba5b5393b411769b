"""Running a script, and recording its fusions."""

from collections.abc import Callable

from fusionlab.model.answers import ScriptEnd
from fusionlab.model.jobs import RunScript, ScriptEvent
from fusionlab.worker.record.scripts import running


def run(job: RunScript, send: Callable[[ScriptEvent], None]) -> ScriptEnd:
    return running.run(job, send)
