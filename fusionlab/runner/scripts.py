"""The variants of a script: each distinct fusion and set of inputs that it executes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from fusionlab.errors import UsageError
from fusionlab.model.codec import decode
from fusionlab.model.messages import Executed, Failure, Recording, ScriptEnd
from fusionlab.model.result import Result
from fusionlab.model.words import listed
from fusionlab.runner.selection import Selection
from fusionlab.runner.targets import Target
from fusionlab.runner.variants import Print, Variant, placed, retyped
from fusionlab.runner.workers import JobFailed
from fusionlab.sources.files import Source

_READ_VALUES = (
    "read device values, which a virtual GPU does not compute, so its later shapes and branches "
    "may be wrong"
)


@dataclass
class Script:
    source: Source
    target: Target
    selection: Selection
    on_output: Print
    names: Counter[str]  # shared by the scripts of one file
    end: ScriptEnd = field(default_factory=ScriptEnd)  # known once all variants are out

    def variants(self) -> Iterator[tuple[int, Variant]]:
        """Each with the number of its fusion, as soon as the script reaches it."""
        machine, found = self.target.machine, 0
        for number, executed in enumerate(self._executed()):
            found += 1
            self.names[executed.name] += 1
            repeat = self.names[executed.name]
            for dtype in self.selection.params.get("dtype", [None]):
                params = ({"call": repeat} if repeat > 1 else {}) | (
                    {"dtype": dtype} if dtype else {}
                )
                if self.selection.wants(executed.name, params):
                    place = {"file": self.source.shown, "line": executed.line}
                    blank = Result(executed.name, params, machine.gpu, machine.toolchain, **place)  # type: ignore[arg-type]
                    record = partial(retyped, partial(_recording, executed), dtype)
                    yield number, Variant(blank, self.target, record)
        if not found:
            why = "the script defines none, and executes none"
            if self.end.skipped:
                why = f"nothing calls {listed(self.end.skipped)}; add a call, with its arguments"
            nothing = Failure("error", f"no fusion found: {why}")
            raise UsageError(placed(self.source, self.end.stop or nothing))

    def notes(self) -> list[str]:
        stop, name = self.end.stop, f"`{self.source.shown}`"
        notes = [f"{name} {_READ_VALUES}."] if self.end.read_values else []
        if skipped := listed([f"`{each}`" for each in self.end.skipped]):
            notes.append(f"{name} never calls {skipped}, and fusionlab has no arguments for that.")
        if stop:
            where = f" at line {stop.line}" if stop.line else ""
            cause = stop.message.partition("\n")[0].replace("`", "'")
            notes.append(f"{name} stopped{where}, so any later fusion is missing: `{cause}`")
        return notes

    def _executed(self) -> Iterator[Executed]:
        """If a fusion takes the script's process with it, the script is run again without it."""
        skip: list[int] = []
        sent = 0
        while True:
            seen, executing = 0, None
            arguments = {"file": self.source.file, "source": self.source.text, "skip": skip}
            try:
                for event, data in self.target.events(
                    "run_script", self.on_output, **arguments, given=self.selection.inputs
                ):
                    if event == "executing":
                        executing = data
                    elif event == "answer":
                        self.end = decode(ScriptEnd, data)
                    elif (seen := seen + 1) > sent:
                        sent = seen
                        yield decode(Executed, data)
                return
            except JobFailed as error:
                if executing is None:
                    self.end = ScriptEnd(stop=error.failure)
                    return
                skip = [*skip, executing]


def _recording(executed: Executed) -> Recording:
    if executed.recording is None:
        raise JobFailed(executed.failure or Failure("error", "it was not recorded"))
    return executed.recording
