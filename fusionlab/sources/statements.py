"""Telling Python's statements from the prose and the logs around them.

A script need not be fenced, so this looks for statements everywhere, and a fence only ends one.
"""

import ast
import keyword
import re
from collections.abc import Iterator

from fusionlab.sources import repairs
from fusionlab.sources.blocks import Block, Lines, parse
from fusionlab.sources.fences import is_fence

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


def blocks(text: Lines) -> Iterator[Block]:
    """Yield each run of consecutive statements that have the same indent."""
    numbers = list(text)
    lines = [repairs.with_plain_indents(_CLOSING_FENCE.sub("", line)) for line in text.values()]
    lines = [repairs.without_timing_magic(line) for line in lines]
    current: Lines = {}
    indent = index = 0
    while index < len(lines):
        line = lines[index]
        if not line.strip() or line.lstrip().startswith("#"):
            index += 1
            continue
        quoted = index > 0 and is_traceback_frame(lines[index - 1])
        statement = None if quoted else _statement(lines, index)
        if current and (statement is None or _indent(line) != indent):
            yield Block(current)
            current = {}
        indent, end = _indent(line), index + len(statement or [line])
        current |= zip(numbers[index:end], statement or (), strict=False)
        index = end
    if current:
        yield Block(current)


def is_traceback_frame(line: str) -> bool:
    return bool(_QUOTED_BY_TRACEBACK.match(line))


def is_plain_prose(line: str) -> bool:
    """Whether a line has two words in a row, which no line of Python can."""
    return bool(_TWO_WORDS.match(line))


def _statement(lines: list[str], start: int) -> list[str] | None:
    """Return the lines of the statement that starts here, or None for prose.

    A line that is surely code starts a statement even if that has a syntax error.
    """
    first, indent = repairs.with_plain_spaces(lines[start]).strip(), _indent(lines[start])
    surely_code = bool(_LOOKS_LIKE_CODE.match(first))
    if not surely_code and not _may_start_code(first):
        return None
    if not (written := lines[start : _end(lines, start, surely_code)]):
        return None
    code = repairs.repaired("\n".join(line[min(indent, _indent(line)) :] for line in written))
    tree = parse(code)
    if isinstance(tree, SyntaxError):
        return code.split("\n") if surely_code else None
    if all(map(_only_shows_value, tree.body)):
        return [""] * len(written)
    return None if all(map(_is_prose, tree.body)) else code.split("\n")


def _may_start_code(line: str) -> bool:
    """Whether a statement can start with this line. Most prose is ruled out here, cheaply."""
    if not re.match(r"""[^\W\d]|[@("'\[“]|\.\.\.""", line) or is_plain_prose(line):
        return False
    opens_suite = line.split("#")[0].rstrip().endswith(":")
    tree = parse(repairs.repaired(f"{line}\n pass" if opens_suite else line))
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
            if not inside or is_fence(line):
                break
            if (depth > 0 or continued) and not surely_code:
                doubtful += not is_indented
                if doubtful > _MAX_DOUBTFUL_LINES or is_plain_prose(line):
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
