"""Finding the variants of a script: each distinct fusion and set of inputs that it executes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from fusionlab.client.targets import Target
from fusionlab.client.worker import JobFailed, OnOutput
from fusionlab.errors import UsageError
from fusionlab.formatting import join_with_and
from fusionlab.model.answers import Executing, Failure, Recording, ScriptEnd, ScriptFusion
from fusionlab.model.jobs import RunScript
from fusionlab.model.result import Identity
from fusionlab.runner.selection import Selection
from fusionlab.runner.variant import Variant, source_error
from fusionlab.sources.files import Source

_READ_VALUES = (
    "read device values, which a virtual GPU does not compute, so its later shapes and branches "
    "may be wrong"
)


@dataclass
class ScriptRun:
    """One script on one target."""

    source: Source
    target: Target
    selection: Selection
    on_output: OnOutput
    name_counts: Counter[str]  # shared by the scripts of one file
    end: ScriptEnd = field(default_factory=ScriptEnd)  # known once all variants are out

    def variants(self) -> Iterator[tuple[int, Variant]]:
        """Yield each variant with the number of its fusion, as soon as the script reaches it."""
        has_fusion = False
        for number, fusion in enumerate(self._fusions()):
            has_fusion = True
            self.name_counts[fusion.name] += 1
            for variant in self._variants_of(fusion, call=self.name_counts[fusion.name]):
                yield number, variant
        if not has_fusion:
            raise UsageError(source_error(self.source, self.end.stop or self._no_fusion()))

    def calls(self, fusion: int) -> int | None:
        """Return how often the script executed a fusion, if it ran far enough to tell."""
        return self.end.calls[fusion] if fusion < len(self.end.calls) else None

    def notes(self) -> list[str]:
        """Return what the report must say of the script as a whole."""
        name, notes = f"`{self.source.display_path}`", []
        if self.end.read_values:
            notes.append(f"{name} {_READ_VALUES}.")
        if uncalled := join_with_and([f"`{each}`" for each in self.end.uncalled]):
            notes.append(f"{name} never calls {uncalled}, and fusionlab has no arguments for that.")
        if stop := self.end.stop:
            where = f" at line {stop.line}" if stop.line else ""
            cause = stop.message.partition("\n")[0].replace("`", "'")
            notes.append(f"{name} stopped{where}, so any later fusion is missing: `{cause}`")
        return notes

    def _variants_of(self, fusion: ScriptFusion, call: int) -> Iterator[Variant]:
        gpu, toolchain = self.target.machine.gpu, self.target.machine.toolchain
        for dtype in self.selection.params.get("dtype", [None]):
            params: dict[str, Any] = {"call": call} if call > 1 else {}
            if dtype:
                params["dtype"] = dtype
            if self.selection.matches(fusion.name, params):
                file = self.source.display_path
                identity = Identity(fusion.name, params, gpu, toolchain, file, fusion.line)
                yield Variant(identity, self.target, partial(_recording, fusion), retype_to=dtype)

    def _fusions(self) -> Iterator[ScriptFusion]:
        """Run the script and yield its fusions. If one kills it, run it again without that one."""
        job = RunScript(self.source.file, self.source.text, self.selection.inputs)
        yielded = 0
        while True:
            reached, executing = 0, None
            try:
                for reply in self.target.stream(job, self.on_output):
                    if isinstance(reply, Executing):
                        executing = reply.fusion
                    elif isinstance(reply, ScriptEnd):
                        self.end = reply
                    else:
                        reached += 1
                        if reached > yielded:
                            yielded = reached
                            yield reply
                return
            except JobFailed as error:
                if executing is None:
                    self.end = ScriptEnd(stop=error.failure, failed=True)
                    return
                job = replace(job, skip=(*job.skip, executing))

    def _no_fusion(self) -> Failure:
        why = "the script defines none, and executes none"
        if uncalled := join_with_and(self.end.uncalled):
            why = f"nothing calls {uncalled}; add a call, with its arguments"
        return Failure("error", f"no fusion found: {why}")


def _recording(fusion: ScriptFusion) -> Recording:
    if fusion.recording is None:
        raise JobFailed(fusion.failure or Failure("error", "it was not recorded"))
    return fusion.recording
