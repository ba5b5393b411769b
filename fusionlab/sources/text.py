"""Finding scripts among prose: in an issue, a chat or a log.

A script need not be fenced, so this looks for statements everywhere, and a fence only ends one.
"""

import ast
import keyword
import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from fusionlab.formatting import format_ranges
from fusionlab.sources import blocks, pasted
from fusionlab.sources.blocks import Block, FoundScripts, Lines, parse

# Only what is near one of these is searched, so that a long log costs next to nothing.
_LANDMARK = re.compile(r"add_output|[._]execute\(|exec_nvfuser|fd\.ops|import torch|thunder|```py")
_NEAR_LINES = 2_000
_FUSION_CALL = re.compile(r"\.add_output\(|\bfd\.(manual_)?(execute|validate)\(|\.exec_nvfuser\(")
_RELEVANT = re.compile(r"\b(fd|torch|nvfuser\w*|thunder|os|def|import)\b")
_SHELL_OPTION = re.compile(r"\b(NVFUSER_(?:ENABLE|DISABLE))=")

_LOOKS_LIKE_CODE = re.compile(
    r"def \w+ ?\(|class \w+[:(]|with \S*FusionDefinition|from \S+ import |fd\.\w+[.(]"
    r"|[\w.]+(, \w+)* = ([\[(]|fd\.|torch\.)"
)
_NOT_KEYWORD = rf"(?!(?:{'|'.join([*keyword.kwlist, 'match', 'case', 'type'])})\b)"
_TWO_WORDS = re.compile(rf"""[^'"#“‘]*?\b{_NOT_KEYWORD}\w+ +{_NOT_KEYWORD}\w+\b(?!['"])""")  # noqa: RUF001
_CONTINUES = re.compile(r"(else|finally) *:|(elif|except)\b.*:")
_CLOSING_FENCE = re.compile(r"(?<=[^`\s])\s*```\s*$")
_QUOTED_BY_TRACEBACK = re.compile(r'\s*File ".*", line \d+')
_TOKEN = re.compile(r"""\"\"\"|'''|"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|#.*|[()\[\]{}]""")
_BRACKETS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_MAX_DOUBTFUL_LINES = 40  # that only an open bracket ties to a line that may be prose


def find(text: str) -> FoundScripts:
    """Return a script for each block that defines a fusion, and notes on the code left out.

    Where no block does, a function's body or a call of Thunder will do.
    """
    near = _near_landmarks(pasted.without_colours(text))
    lines = {number: pasted.without_html(line) for number, line in near}
    streams = pasted.without_prefixes(lines)
    blocks_by_stream = [list(_blocks(stream)) for stream in streams]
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
            f"the code at {format_ranges('line', left_out)} was not run, as it is not part of a "
            "whole script that defines a fusion"
        )
    if options := [
        n for n, line in lines.items() if set(_SHELL_OPTION.findall(line)) - {*os.environ}
    ]:
        notes.append(
            f"nvFuser's options at {format_ranges('line', options)} were not applied; "
            "set them when you run fusionlab"
        )
    return FoundScripts(tuple(map(blocks.at_own_lines, distinct.values())), tuple(notes))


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
        is_remark = line.lstrip().startswith("#") or "`" in line or _is_plain_prose(line)
        if is_remark or _is_traceback_frame(previous):
            yield number


def _broken_lines(script: Lines, stream: Lines) -> set[int]:
    """Return the lines in the midst of a script that are neither Python nor plainly prose."""
    broken: set[int] = set()
    for before, after in pairwise(script):
        between = {n: stream.get(n, "").strip() for n in range(before + 1, after)}
        if not any(map(pasted.is_fence, between.values())):
            written = {n: line for n, line in between.items() if line and line[0] != "#"}
            broken |= {n for n, line in written.items() if "=" in line or not _is_plain_prose(line)}
    return broken


def _blocks(text: Lines) -> Iterator[Block]:
    """Yield each run of consecutive statements that have the same indent."""
    numbers = list(text)
    lines = [pasted.with_plain_indents(_CLOSING_FENCE.sub("", line)) for line in text.values()]
    lines = [pasted.without_timing_magic(line) for line in lines]
    current: Lines = {}
    indent = index = 0
    while index < len(lines):
        line = lines[index]
        if not line.strip() or line.lstrip().startswith("#"):
            index += 1
            continue
        quoted = index > 0 and _is_traceback_frame(lines[index - 1])
        statement = None if quoted else _statement(lines, index)
        if current and (statement is None or _indent(line) != indent):
            yield Block(current)
            current = {}
        indent, end = _indent(line), index + len(statement or [line])
        current |= zip(numbers[index:end], statement or (), strict=False)
        index = end
    if current:
        yield Block(current)


def _is_traceback_frame(line: str) -> bool:
    return bool(_QUOTED_BY_TRACEBACK.match(line))


def _is_plain_prose(line: str) -> bool:
    """Whether a line has two words in a row, which no line of Python can."""
    return bool(_TWO_WORDS.match(line))


def _statement(lines: list[str], start: int) -> list[str] | None:
    """Return the lines of the statement that starts here, or None for prose.

    A line that is surely code starts a statement even if that has a syntax error.
    """
    first, indent = pasted.with_plain_spaces(lines[start]).strip(), _indent(lines[start])
    surely_code = bool(_LOOKS_LIKE_CODE.match(first))
    if not surely_code and not _may_start_code(first):
        return None
    if not (written := lines[start : _end(lines, start, surely_code)]):
        return None
    code = pasted.repaired("\n".join(line[min(indent, _indent(line)) :] for line in written))
    tree = parse(code)
    if isinstance(tree, SyntaxError):
        return code.split("\n") if surely_code else None
    if all(map(_only_shows_value, tree.body)):
        return [""] * len(written)
    return None if all(map(_is_prose, tree.body)) else code.split("\n")


def _may_start_code(line: str) -> bool:
    """Whether a statement can start with this line. Most prose is ruled out here, cheaply."""
    if not re.match(r"""[^\W\d]|[@("'\[“]|\.\.\.""", line) or _is_plain_prose(line):
        return False
    opens_suite = line.split("#")[0].rstrip().endswith(":")
    tree = parse(pasted.repaired(f"{line}\n pass" if opens_suite else line))
    unfinished = r"never closed|unterminated triple|unexpected EOF|expected 'except'"
    return (
        not isinstance(tree, SyntaxError) or line[0] == "@" or bool(re.search(unfinished, tree.msg))
    )


def _end(lines: list[str], start: int, surely_code: bool) -> int:
    """Return the index after the last line of the statement that starts at `start`.

    If it may be prose and never closes its brackets, that is `start`.
    """
    indent, depth, open_quotes, continued = _indent(lines[start]), 0, "", True
    end, doubtful = start, 0
    for index in range(start, len(lines)):
        line, stripped = lines[index], lines[index].strip()
        if not stripped or (stripped.startswith("#") and not open_quotes):
            continue
        if not open_quotes:
            is_indented = _indent(line) > indent
            inside = continued or depth > 0 or is_indented or _CONTINUES.match(stripped)
            if not inside or pasted.is_fence(line):
                break
            if (depth > 0 or continued) and not surely_code:
                doubtful += not is_indented
                if doubtful > _MAX_DOUBTFUL_LINES or _is_plain_prose(line):
                    return start
        for token in _TOKEN.findall(line):
            if token in ('"""', "'''") and open_quotes in ("", token):
                open_quotes = "" if open_quotes else token
            elif not open_quotes:
                depth += _BRACKETS.get(token, 0)
        continued = stripped.endswith("\\") or (
            stripped.startswith("@") and _indent(line) == indent
        )
        end = index + 1
    return max(end, start + 1)


def _only_shows_value(node: ast.stmt) -> bool:
    """Whether a statement is like `x.shape` at a prompt, or "...". It does not end a block."""
    if not isinstance(node, ast.Expr) or _has_call(node):
        return False
    is_ellipsis = isinstance(node.value, ast.Constant) and node.value.value is ...
    return is_ellipsis or isinstance(node.value, ast.Attribute | ast.Subscript)


def _is_prose(node: ast.stmt) -> bool:
    """Whether a statement does nothing, like "Versions", "[name]" or "torch: nightly"."""
    if not isinstance(node, ast.Expr):
        return isinstance(node, ast.AnnAssign) and node.value is None
    value = node.value
    if isinstance(value, ast.Call) and isinstance(value.func, ast.Name):
        return value.func.id.istitle()  # "Update (December)" parses as a call
    is_docstring = isinstance(value, ast.Constant) and isinstance(value.value, str)
    has_method_call = any(
        isinstance(getattr(each, "func", None), ast.Attribute) for each in ast.walk(node)
    )
    return not is_docstring and not has_method_call and not isinstance(value, ast.ListComp)


def _has_call(node: ast.stmt) -> bool:
    return any(isinstance(each, ast.Call) for each in ast.walk(node))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
