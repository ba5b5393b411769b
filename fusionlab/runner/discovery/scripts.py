"""Finding the variants of a script: each distinct fusion and set of inputs that it executes."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

from fusionlab import limits
from fusionlab.errors import SourceError, UsageError
from fusionlab.formatting import join_with_and
from fusionlab.ir.program import Program
from fusionlab.jobs import JobFailed, RunScript
from fusionlab.plans import NvFuser
from fusionlab.results.answers import (
    Executing,
    Failure,
    Recording,
    ScriptEnd,
    ScriptFusion,
    ScriptNote,
)
from fusionlab.results.result import BY_HAND, NVFUSER, Identity, Result, variant_label
from fusionlab.results.saved import ScriptFailure
from fusionlab.runner.call_tree import ScriptCall
from fusionlab.runner.selection import Selection
from fusionlab.runner.variant import Fusion, retyped
from fusionlab.sources.blocks import find_tests
from fusionlab.sources.files import Source
from fusionlab.targets.target import Target

_NOT_RETYPED = "has a hand schedule for its own dtypes, which was left out under `--dtype {}`"
_IS_STRICTER = (
    "although the values of the fusion before it equal the torch reference's. The assertion may be "
    "stricter than rounding allows, or be about something else"
)


@dataclass
class ScriptRun:
    """One script on one target."""

    source: Source
    target: Target
    plan: NvFuser
    selection: Selection
    name_counts: Counter[str]  # shared by the scripts of one file
    end: ScriptEnd = field(default_factory=ScriptEnd)  # known once all variants are out
    told: dict[ScriptNote, None] = field(default_factory=dict)  # each once, in order
    _calls: dict[tuple[int | None, str | None], ScriptCall] = field(default_factory=dict)

    def variants(self) -> Iterator[tuple[int, int, Fusion]]:
        """Yield each variant with its position and the number of its fusion.

        A definition's first call comes as soon as the script reaches it. Its later calls are
        replayed together, and so come when the script has ended.
        """
        positions, later = itertools.count(), []
        for number, fusion in enumerate(self._fusions()):
            for variant in self._variants_of(number, fusion):
                if variant.later_call:
                    later.append((next(positions), number, variant))
                else:
                    yield next(positions), number, variant
            if len(later) > limits.VARIANTS:
                break
        yield from later
        if not (self._calls or self.end.unpicked) or (not self._calls and self.told):
            failure = self.end.stop or self._no_fusion()
            message = "\n".join([failure.message, *self.source.notes, *self._told_notes()])
            cause = "\n".join([failure.message, *(each.cause for each in self.told)])
            raise SourceError(self.source.display_path, failure.line, message, cause)

    def with_counts(self, result: Result, fusion: int) -> Result:
        """Add how often the script executed a fusion and how often that compiled, if it ended."""
        if fusion >= len(self.end.calls) or result.settings is not None:
            return result
        result = replace(result, calls=self.end.calls[fusion])
        if result.plan != NVFUSER or not result.calls:
            return result
        compiled = result.reuses is None or result.reuses.recompiled
        compiles = self.end.first_calls[fusion] if compiled else 0
        return replace(result, compiles=compiles) if result.segments else result

    def notes(self) -> list[str]:
        """Return what the report must say of the script as a whole."""
        name, notes = f"`{self.source.display_path}`", self._told_notes()
        if uncalled := join_with_and([f"`{each}`" for each in self.end.uncalled]):
            notes.append(f"{name} never calls {uncalled}: add a call with arguments.")
        return [*notes, *map(self._sentence, self._stop_notes())]

    def notes_on_assertions(self, results: Mapping[int, Result]) -> Iterator[str]:
        """Tell of the failed assertions that its fusions' checks, by their numbers, contradict."""
        for failed in self.end.assertions:
            result = results.get(failed.fusion)
            if (
                result
                and result.check
                and result.check.outcome == "equal"
                and not result.asked_dtype
            ):
                note = ScriptNote("fails an assertion", line=failed.line, rest=f", {_IS_STRICTER}.")
                yield self._sentence(note)

    def failures(self) -> list[ScriptFailure]:
        """Return the failures of the script and of its tests."""
        notes = (note for note in (*self.told, *self._stop_notes()) if note.is_failure)
        return [ScriptFailure(self._sentence(each), each.cause) for each in notes]

    @property
    def left_out(self) -> list[str]:
        """The labels of the tests and variants that `-k` did not pick."""
        calls = (each.label for each in self._calls.values() if not each.is_wanted)
        return [*self.end.unpicked, *calls]

    @cached_property
    def packages(self) -> dict[str, str]:
        return self.target.versions()

    def _told_notes(self) -> list[str]:
        return [self._sentence(note) for note in self.told]

    def _sentence(self, note: ScriptNote) -> str:
        return f"`{self.source.display_path}` {note.clause}"

    def _stop_notes(self) -> Iterator[ScriptNote]:
        if stop := self.end.stop:
            cause = stop.message.partition("\n")[0].replace("`", "'")
            rest = f", so any later fusion is missing: `{cause}`"
            yield ScriptNote("stopped", self.end.failed, stop.line, rest)

    def _variants_of(self, number: int, fusion: ScriptFusion) -> Iterator[Fusion]:
        gpu, toolchain = self.target.machine.gpu, self.target.machine.toolchain
        if fusion.beside is not None:
            fusion = replace(fusion, params=fusion.params | BY_HAND)
        label = variant_label(fusion.name, fusion.params)
        self.name_counts[label] += 1
        # A merged module has the dtypes that it was made for.
        for dtype in [None] if fusion.module else self.selection.params.get("dtype", [None]):
            params = _params(fusion, self.name_counts[label], dtype)
            record = cache(partial(_recording, fusion, dtype))
            if fusion.beside is not None and fusion.recording and not record().schedule:
                self.told[ScriptNote(_NOT_RETYPED.format(dtype))] = None
                continue
            automatic = self._calls.get((fusion.beside, dtype))
            call = self._calls[number, dtype] = ScriptCall(
                variant_label(fusion.name, params),
                partial(_program, record, self.plan),
                is_wanted=fusion.is_picked or self.selection.matches(fusion.name, params),
                earlier=self._calls.get((fusion.after, dtype)),
            )
            if call.is_wanted:
                file = self.source.display_path
                identity = Identity(
                    fusion.name, params, gpu, toolchain, file, fusion.line, asked_dtype=dtype
                )
                beside = automatic.label if automatic else None
                identity = replace(identity, packages=self.packages, beside=beside)
                later_call = call if call.earlier else None
                yield Fusion(
                    *(identity, self.target, self.plan),
                    record=record,
                    later_call=later_call,
                    module=fusion.module,
                )

    def _fusions(self) -> Iterator[ScriptFusion]:
        """Run the script and yield its fusions. If one kills it, run it again without that one."""
        source, folders = self.source, (self._pytest_folder(), self.target.inputs_folder)
        job = RunScript(
            *(source.file, source.text, self.selection.inputs, (), *folders),
            arguments=self.selection.arguments,
            keyword=self.selection.keyword or "",
            label_part=self.selection.for_tests,
            toggles=self.plan.toggles,
        )
        yielded = 0
        while True:
            reached, executing = 0, None
            try:
                for reply in self.target.stream(job):
                    if isinstance(reply, Executing):
                        executing = reply.fusion
                    elif isinstance(reply, ScriptEnd):
                        self.end = reply
                    elif isinstance(reply, ScriptNote):
                        self.told[reply] = None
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

    def _pytest_folder(self) -> str | None:
        if not find_tests(self.source.file, self.source.text).needs_pytest:
            return None
        try:
            return self.target.pytest_folder()
        except UsageError as error:
            cause = str(error).partition("\n")[0].strip(" .")
            self.told[ScriptNote(f"was run without pytest: {cause}")] = None
            return None

    def _no_fusion(self) -> Failure:
        why = "none was executed" if self.told else "the script defines none, and executes none"
        if uncalled := join_with_and(self.end.uncalled):
            why = f"nothing calls {uncalled}; add a call, with its arguments"
        return Failure("error", f"no fusion found: {why}")


def _params(fusion: ScriptFusion, call: int, dtype: str | None) -> dict[str, Any]:
    """Return a variant's parameters: its test's, its number among its namesakes, and `--dtype`."""
    params = dict(fusion.params)
    if call > 1:
        params["call"] = call
    if dtype and "dtype" in params:
        params["test_dtype"] = params.pop("dtype")
    return params | {"dtype": dtype} if dtype else params


def _program(record: Callable[[], Recording], plan: NvFuser) -> Program:
    return plan.applied_to(record().program)


def _recording(fusion: ScriptFusion, dtype: str | None) -> Recording:
    if fusion.recording is None:
        raise JobFailed(fusion.failure or Failure("error", "it was not recorded"))
    return retyped(fusion.recording, dtype)
