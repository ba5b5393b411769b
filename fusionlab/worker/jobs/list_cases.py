"""Listing the cases of a case file."""

from fusionlab.model.answers import CaseInfo
from fusionlab.model.jobs import ListCases
from fusionlab.worker.record import case_file


def run(job: ListCases) -> tuple[CaseInfo, ...]:
    return case_file.list_cases(job)
