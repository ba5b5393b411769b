"""The jobs that a fork can do. Each returns its answer, or raises."""

import os
import warnings
from collections.abc import Callable
from typing import Any

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # torch misses NumPy in a bare toolchain
    from fusionlab.worker import (
        casefile,
        checks,
        device,
        eager,
        failures,
        frontend,
        inspection,
        questions,
        script,
        timing,
        trials,
    )

from fusionlab.model.codec import decode, encode
from fusionlab.model.program import Program
from fusionlab.worker.server import Send

_JOBS: dict[str, Callable[..., Any]] = {
    "describe": device.describe,
    "list_cases": casefile.list_cases,
    "record_case": casefile.record_case,
    "run_script": script.run_script,
    "inspect": inspection.inspect,
    "ask_schedulers": questions.ask_schedulers,
    "measure": timing.measure,
    "eager": eager.run_eager,
    "check": checks.check,
    "check_rewrite": checks.check_rewrite,
    "describe_values": trials.describe_values,
    "try_out": trials.try_out,
    "count_segments": trials.count_segments,
    "run_alone": trials.run_alone,
}


def warm_up() -> None:
    """Do once, before any fork, what all of them need."""
    frontend.import_early()
    device.keep_virtual_gpu_from_children()


def handle(request: dict[str, Any], send: Send) -> None:
    os.environ.update(request["environment"])
    arguments = request["arguments"]
    try:
        if "program" in arguments:
            arguments["program"] = decode(Program, arguments["program"])
        if request["kind"] == "run_script":
            arguments["send"] = send
        send("answer", encode(_JOBS[request["kind"]](**arguments)))
    except BaseException as error:  # a user's exit() included
        send("failed", encode(failures.describe(error, arguments.get("file"))))
