"""Runs in a fork that executes on the CPU: pytest on a file of nvFuser's, with its own harness."""

import json
import os
from pathlib import Path

import pytest

from fusionlab.worker.execution import lazy


class Outcomes:
    """Notes why each test failed."""

    def __init__(self):
        self.by_test = {}

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            why = "failed" if report.failed else report.outcome
            crash = getattr(report.longrepr, "reprcrash", None)
            self.by_test[report.head_line] = why + (f": {crash.message[:200]}" if crash else "")


def main(checkout, arguments, saved):
    os.chdir(Path(checkout, "tests"))
    lazy.current.executor.finds_races = True  # a test that reads what a race wrote then fails
    outcomes = Outcomes()
    pytest.main(["-q", "--tb=line", "-pno:cacheprovider", "-pno:fusionlab", *arguments], [outcomes])
    Path(saved).write_text(json.dumps(outcomes.by_test))
