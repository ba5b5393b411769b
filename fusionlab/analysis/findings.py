"""All that is worth saying about a result, ranked by the time at stake."""

from dataclasses import replace

from fusionlab.analysis import misses
from fusionlab.model.result import Finding, Result

KINDS = {misses.KIND: misses.find}


def find(result: Result) -> tuple[Finding, ...]:
    found = [_priced(finding, result) for look in KINDS.values() for finding in look(result)]
    return tuple(sorted(found, key=lambda finding: -(finding.saving_us or 0)))


def _priced(finding: Finding, result: Result) -> Finding:
    if finding.saving_us is None:
        return finding
    total = result.time.us if result.time else None
    saving = min(finding.saving_us, total) if total else finding.saving_us
    share = round(saving / total, 4) if total else None
    return replace(finding, saving_us=round(saving, 2), share=share)
