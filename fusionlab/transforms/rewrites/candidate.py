"""A rewritten program, with a title that says what was done."""

from collections.abc import Sequence
from dataclasses import dataclass

from fusionlab.formatting import format_ranges
from fusionlab.model.program import Program


@dataclass(frozen=True)
class Candidate:
    title: str
    program: Program


def name_values(program: Program, values: Sequence[int]) -> str:
    """Name values for a title, such as "inputs 0 and 2" or "the result of `exp` (line 4)"."""
    producers = program.producers()
    computed = [producers[value] for value in values if not producers[value].is_input]
    if not computed:
        return format_ranges("input", map(program.input_values.index, values))
    names = " and ".join(dict.fromkeys(f"`{op.name}`" for op in computed))
    phrase = f"the {'result' if len(values) == 1 else 'results'} of {names}"
    lines = [op.line for op in computed if op.line]
    return f"{phrase} ({format_ranges('line', lines)})" if lines else phrase
