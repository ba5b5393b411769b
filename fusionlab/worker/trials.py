"""Trying a program as cheaply as a question about it allows: with no dump, or no compiling."""

import contextlib

from fusionlab.model.program import Program
from fusionlab.worker import userfile
from fusionlab.worker.replay import Replay, set_options
from fusionlab.worker.tap import tapped


def describe_values(program: Program) -> Program:
    return Replay(program).described()[0]


def try_out(program: Program, compiled: bool) -> None:
    """Raises what nvFuser raises."""
    set_options(program, disable=["parallel_compile"])
    replay = Replay(program)
    if compiled:
        replay.runner()()
    else:
        replay.segment()


def count_segments(program: Program) -> int:
    def segment() -> None:
        with contextlib.suppress(RuntimeError):  # this dump may assert, after its list of groups
            replay.segment()

    set_options(program, ["segmented_fusion"])
    replay = Replay(program)
    with tapped() as tap:
        listed = tap.during(segment).printed.partition("groups:")[2].partition("edges:")[0]
    return listed.count("{")


def run_alone(file: str, source: str) -> None:
    """Run a script on nvFuser itself, with nothing recorded or translated."""
    userfile.run(userfile.prepare(file, source, "__main__", {}), source)
