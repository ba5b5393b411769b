"""Finding scripts among prose: in an issue, a chat or a log."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from fusionlab.formatting import format_ranges
from fusionlab.sources import blocks, prefixes, repairs, statements
from fusionlab.sources.blocks import Block, Found, Lines
from fusionlab.sources.fences import is_fence

# Only what is near one of these is searched, so that a long log costs next to nothing.
_LANDMARK = re.compile(r"add_output|\.execute\(|exec_nvfuser|fd\.ops|import torch|thunder|```py")
_NEAR_LINES = 2_000
_FUSION_CALL = re.compile(r"\.add_output\(|\bfd\.(execute|validate)\(|\.exec_nvfuser\(")
_RELEVANT = re.compile(r"\b(fd|torch|nvfuser\w*|thunder|os|def|import)\b")
_SHELL_OPTION = re.compile(r"\b(NVFUSER_(?:ENABLE|DISABLE))=")


def find(text: str) -> Found:
    """Return a script for each block that defines a fusion, and notes on the code left out.

    Where no block does, a function's body or a call of Thunder will do.
    """
    near = _near_landmarks(repairs.without_colours(text))
    lines = {number: repairs.without_html(line) for number, line in near}
    streams = prefixes.streams(lines)
    blocks_by_stream = [list(statements.blocks(stream)) for stream in streams]
    scripts = [script for found in blocks_by_stream for script in _definitions(found)]
    scripts = scripts or [script for found in blocks_by_stream for script in _fragments(found)]
    scripts.sort(key=max)
    distinct: dict[tuple[str, ...], Lines] = {}
    for script in scripts:
        distinct.setdefault(tuple(filter(str.strip, script.values())), script)
    notes = []
    if repeated := {min(each) for each in scripts} - {min(each) for each in distinct.values()}:
        where = format_ranges("line", repeated)
        notes.append(f"the script at {where} repeats an earlier one, and was not run again")
    if left_out := _left_out(lines, streams, blocks_by_stream, scripts):
        notes.append(
            f"the code at {format_ranges('line', left_out)} was not run, as it is no part of a "
            "whole script that defines a fusion"
        )
    if options := [
        n for n, line in lines.items() if set(_SHELL_OPTION.findall(line)) - {*os.environ}
    ]:
        notes.append(
            f"nvFuser's options at {format_ranges('line', options)} were not applied; "
            "set them when you run fusionlab"
        )
    return Found(tuple(map(blocks.at_own_lines, distinct.values())), tuple(notes))


def _near_landmarks(text: str) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line that is near a landmark."""
    lines = text.split("\n")
    index = position = done = 0
    for landmark in _LANDMARK.finditer(text):
        index += text.count("\n", position, landmark.start())
        start, stop = max(done, index - _NEAR_LINES), index + _NEAR_LINES
        yield from enumerate(lines[start:stop], start + 1)
        position, done = landmark.start(), stop


def _definitions(found: Sequence[Block]) -> Iterator[Lines]:
    return _scripts(found, [index for index, block in enumerate(found) if block.defines_fusion])


def _fragments(found: Sequence[Block]) -> Iterator[Lines]:
    """Yield the scripts of functions' bodies, and of code that goes through Thunder."""
    starts = [i for i, b in enumerate(found) if b.uses_thunder or ".add_output(" in b.text]
    for script in _scripts(found, starts):
        if Block(script).uses_thunder or Block(script).defines_inputs:
            yield script


def _scripts(found: Sequence[Block], starts: list[int]) -> Iterator[Lines]:
    """Yield a script for each of these blocks, with the later blocks that execute or call it."""
    for start, following in pairwise([*starts, len(found)]):
        first, chosen = found[start], [start]
        own = first.names.writes | first.undefined_definitions
        callable_names = first.names.definitions if not first.uses_thunder else own
        for index in range(start + 1, following):
            block = found[index]
            if (block.executes and block.names.reads & own) or block.calls & callable_names:
                chosen.append(index)
                own = own | block.names.writes
        yield blocks.script(found, chosen, standalone=True)


def _left_out(
    lines: Lines,
    streams: Sequence[Lines],
    found: Sequence[Sequence[Block]],
    scripts: Sequence[Lines],
) -> set[int]:
    """Return the lines that are in no script, though they could matter to one."""
    needed = set().union(*(Block(script).names.reads for script in scripts))
    numbers = {number for number, line in lines.items() if _FUSION_CALL.search(line)}
    numbers -= {number for stream in streams for number in _not_meant_to_run(stream)}
    for block in (block for each in found for block in each):
        if block.does_something and (_RELEVANT.search(block.text) or block.changes & needed):
            numbers |= {number for number, line in block.lines.items() if line.strip()}
    for script in scripts:
        stream = next(each for each in reversed(streams) if min(script) in each)
        numbers |= _broken_lines(script, stream)
    return numbers.difference(*scripts)


def _not_meant_to_run(stream: Lines) -> Iterator[int]:
    """Yield the lines that a traceback quotes, and the sentences and comments."""
    for previous, (number, line) in zip(["", *stream.values()], stream.items(), strict=False):
        is_remark = line.lstrip().startswith("#") or "`" in line or statements.is_plain_prose(line)
        if is_remark or statements.is_traceback_frame(previous):
            yield number


def _broken_lines(script: Lines, stream: Lines) -> set[int]:
    """Return the lines in the midst of a script that are neither Python nor plainly prose."""
    broken: set[int] = set()
    for before, after in pairwise(script):
        between = {n: stream.get(n, "").strip() for n in range(before + 1, after)}
        if not any(map(is_fence, between.values())):
            written = {n: line for n, line in between.items() if line and line[0] != "#"}
            broken |= {
                n
                for n, line in written.items()
                if "=" in line or not statements.is_plain_prose(line)
            }
    return broken
