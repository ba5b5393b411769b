"""Finding the variants of all sources on all targets."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod

from fusionlab import limits
from fusionlab.errors import SourceError, UsageError
from fusionlab.formatting import join_with_and
from fusionlab.plans import NvFuser
from fusionlab.results.result import Result
from fusionlab.runner.discovery import case_files
from fusionlab.runner.discovery.scripts import ScriptRun
from fusionlab.runner.selection import Selection
from fusionlab.runner.variant import Variant
from fusionlab.sources.files import Source
from fusionlab.targets.target import Target

_TOO_MANY = f"more than the limit of {limits.VARIANTS:,} variants; pick some with -k or --param"


@dataclass(frozen=True)
class Found:
    variant: Variant
    order: tuple[int, int, int]  # by source, then by case and parameters, then by target and plan
    script: ScriptRun | None = None
    fusion: int = 0  # which of the script's fusions it is

    def with_counts(self, result: Result) -> Result:
        """Add its script's counts of calls, which are known only when the script has ended."""
        return self.script.with_counts(result, self.fusion) if self.script else result


@dataclass
class Discovery:
    """Yields each variant as soon as it is known. A bad source does not stop the others."""

    sources: Sequence[Source]
    targets: Sequence[Target]
    plans: Sequence[NvFuser]
    selection: Selection
    errors: dict[str, str] = field(default_factory=dict)  # of sources without variants, with causes
    scripts: list[ScriptRun] = field(default_factory=list)  # those that ran to their end

    def __iter__(self) -> Iterator[Found]:
        """Yield the variants, or raise UsageError if there is none."""
        for target in self.targets:
            _ = target.machine  # so that a toolchain that cannot start is not blamed on a file
        total = 0
        for found in self._variants():
            if total == limits.VARIANTS:
                self._add_error(SourceError(found.variant.identity.file, None, _TOO_MANY))
                return
            total += 1
            yield found
        if not total:
            raise UsageError("\n".join(self.errors) or self.no_match)

    @property
    def no_match(self) -> str:
        names = list(dict.fromkeys(each for script in self.scripts for each in script.left_out))
        listed = f". There are {join_with_and(names)}" if names else ""
        return f"-k {self.selection.keyword}: no variant's name holds that{listed}"

    def notes(self) -> list[str]:
        """Return what was skipped or could not be honoured, once all variants are out."""
        notes = [note for source in self.sources for note in source.notes]
        notes += [note for script in self.scripts for note in script.notes()]
        return [
            note for note in dict.fromkeys(notes) if not any(note in each for each in self.errors)
        ]

    def _variants(self) -> Iterator[Found]:
        files = self._load_case_files()
        name_counts: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
        for (i, source), (j, (target, plan)) in self._combinations():
            if source.error:
                self._add_error(UsageError(source.error))
                continue
            if source.has_cases:
                if file := files.get((i, j)):
                    cases = enumerate(case_files.variants(file, self.selection))
                    yield from (Found(each, (i, number, j)) for number, each in cases)
                continue
            counts = name_counts[source.file, j]
            script = ScriptRun(source, target, plan, self.selection, counts)
            try:
                for number, fusion, variant in script.variants():
                    yield Found(variant, (i, number, j), script, fusion)
                self.scripts.append(script)
            except UsageError as error:
                self._add_error(error)

    def _load_case_files(self) -> dict[tuple[int, int], case_files.CaseFile]:
        """Return the files by source and target, once the selection is known to fit them."""
        listed = {}
        for (i, source), (j, (target, plan)) in self._combinations():
            if source.has_cases:
                try:
                    listed[i, j] = case_files.load(source, target, plan)
                except UsageError as error:
                    self._add_error(error)
        cases = [case for each in listed.values() for case in each.cases]
        if not self.errors:
            self.selection.require_known(cases)
        if self.selection.inputs and all(source.has_cases for source in self.sources):
            raise UsageError("--input is for definitions without inputs; a case takes --param")
        if self.selection.arguments and all(source.has_cases for source in self.sources):
            raise UsageError("the words after -- are for a script; a case takes --param")
        combinations = sum(prod(map(len, self.selection.sweeps(case).values())) for case in cases)
        slack = 100 if self.selection.keyword else 1  # -k may yet bring it under the limit
        if combinations > limits.VARIANTS * slack:
            raise UsageError(f"the cases have {_TOO_MANY}")
        return listed

    def _combinations(
        self,
    ) -> Iterator[tuple[tuple[int, Source], tuple[int, tuple[Target, NvFuser]]]]:
        return product(enumerate(self.sources), enumerate(product(self.targets, self.plans)))

    def _add_error(self, error: UsageError) -> None:
        self.errors[str(error)] = error.cause if isinstance(error, SourceError) else str(error)
