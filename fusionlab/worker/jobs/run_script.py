"""Running a script, and recording its fusions."""

from collections.abc import Callable

from fusionlab.model.answers import Executing, ScriptEnd, ScriptFusion
from fusionlab.model.jobs import RunScript
from fusionlab.worker.record import script


def run(job: RunScript, send: Callable[[ScriptFusion | Executing], None]) -> ScriptEnd:
    return script.run(job, send)
