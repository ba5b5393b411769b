"""Finding scripts among prose: in an issue, a chat or a log.

A script need not be fenced, and a log prefixes every line. So this looks for Python statements
everywhere, and a fence only ends one.
"""

import ast
import re
from collections.abc import Iterator

from fusionlab.sources import blocks, decoding
from fusionlab.sources.blocks import Block
from fusionlab.sources.fences import is_fence

_ANCHOR = re.compile(
    r"import torch\b|from nvfuser\S* import|def \w+\( ?fd\b|with FusionDefinition\("
)
_MAX_PREFIX_LENGTH, _MIN_PREFIXED = 200, 3
_LOOKS_LIKE_CODE = re.compile(
    r"def \w+ ?\(|class \w+[:(]|with \S*FusionDefinition|from \S+ import |fd\.\w+[.(]|@[\w.]+(\(|$)"
    r"|[\w.]+(, \w+)* = ([\[(]|fd\.|torch\.)"
)
_CONTINUES = re.compile(r"(else|finally) *:|(elif|except)\b.*:")
_CLOSING_MARKUP = re.compile(r"(?<=[^`\s])\s*(```|</code>|</pre>)+\s*$")
_QUOTED_BY_TRACEBACK = re.compile(r'\s*File ".*", line \d+')
_TOKEN = re.compile(r"""\"\"\"|'''|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*|[()\[\]{}]""")
_BRACKETS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


def scripts(text: str) -> list[str]:
    """Return one script for each block that defines a fusion."""
    lines = _without_prefixes([_CLOSING_MARKUP.sub("", line) for line in text.split("\n")])
    found = list(_blocks(lines))
    defining = [index for index, block in enumerate(found) if block.defines_fusion]
    found_scripts = []
    for index, following in zip(defining, [*defining[1:], len(found)], strict=False):
        # Where prose separates a definition from its execution, they are still one script.
        executing = next(
            (i for i in range(index, following) if _executes(found[i], found[index])), index
        )
        found_scripts.append(blocks.script(found, [index, executing], standalone=True))
    return found_scripts


def _executes(block: Block, definition: Block) -> bool:
    """Whether `block` executes the fusion that `definition` defines."""
    return block.executes and (
        block is definition or bool(block.names.reads & definition.names.writes)
    )


def _without_prefixes(lines: list[str]) -> list[str]:
    """Remove what a quote or a log puts before each line of a script. Its digits may vary."""
    for index in range(len(lines)):
        anchor = _ANCHOR.search(lines[index], 0, _MAX_PREFIX_LENGTH)
        prefix = lines[index][: anchor.start()].strip() if anchor else ""
        if not prefix or prefix.startswith(("#", "`")):
            continue
        pattern = re.sub(r"\d+", r"\\d+", re.escape(prefix)).replace(r"\ ", " *")
        if prefix in (">>>", "..."):
            pattern = r"(>>>|\.\.\.)"
        prefix_pattern = re.compile(rf"\s*{pattern} ?")
        first = last = index
        while first > 0 and prefix_pattern.match(lines[first - 1]):
            first -= 1
        while last + 1 < len(lines) and (
            prefix_pattern.match(lines[last + 1]) or not lines[last + 1]
        ):
            last += 1
        if last - first + 1 >= _MIN_PREFIXED:
            lines[first : last + 1] = [
                decoding.undo_paste(prefix_pattern.sub("", each, 1))
                for each in lines[first : last + 1]
            ]
    return lines


def _blocks(lines: list[str]) -> Iterator[Block]:
    """Yield each run of consecutive statements that have the same indent."""
    current: dict[int, str] = {}
    indent = index = 0
    while index < len(lines):
        line = lines[index]
        if not line.strip() or line.lstrip().startswith("#"):
            index += 1
            continue
        quoted = index > 0 and _QUOTED_BY_TRACEBACK.match(lines[index - 1])
        statement = None if quoted else _statement(lines, index)
        if current and (statement is None or _indent(line) != indent):
            yield Block(current)
            current = {}
        indent = _indent(line)
        current |= dict(enumerate(statement or (), index + 1))
        index += len(statement or [line])
    if current:
        yield Block(current)


def _statement(lines: list[str], start: int) -> list[str] | None:
    """Return the lines of the statement that starts here, or None for prose.

    A line that is surely code starts a statement even if that has a syntax error.
    """
    first, indent = lines[start].strip(), _indent(lines[start])
    surely_code = _LOOKS_LIKE_CODE.match(first) and not first.startswith("@")
    if not surely_code and not _may_start_code(first):
        return None
    statement = [line[min(indent, _indent(line)) :] for line in lines[start : _end(lines, start)]]
    tree = blocks.parse("\n".join(statement))
    if isinstance(tree, SyntaxError):
        return statement if surely_code else None
    return None if all(map(_is_prose, tree.body)) else statement


def _may_start_code(line: str) -> bool:
    """Whether a statement can start with this line. Most prose is ruled out here, cheaply."""
    tree = blocks.parse(f"{line}\n pass" if line.split("#")[0].rstrip().endswith(":") else line)
    unfinished = r"never closed|unterminated triple|unexpected EOF|expected 'except'"
    return (
        not isinstance(tree, SyntaxError) or line[0] == "@" or bool(re.search(unfinished, tree.msg))
    )


def _end(lines: list[str], start: int) -> int:
    """Return the index after the last line of the statement that starts at `start`."""
    indent, depth, open_quotes, continued = _indent(lines[start]), 0, "", True
    end = start
    for index in range(start, len(lines)):
        line, stripped = lines[index], lines[index].strip()
        if not stripped or (stripped.startswith("#") and not open_quotes):
            continue
        inside = (
            continued
            or open_quotes
            or depth > 0
            or _indent(line) > indent
            or _CONTINUES.match(stripped)
        )
        if not inside or (not open_quotes and is_fence(line)):
            break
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


def _is_prose(node: ast.stmt) -> bool:
    """Whether a statement does nothing, like "Versions", "[name]" or "torch: nightly"."""
    if isinstance(node, ast.Expr):
        is_docstring = isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
        # "Update (December)" parses as a call, of a name that starts a sentence.
        call = node.value if isinstance(node.value, ast.Call) else None
        is_call = call is not None and not (
            isinstance(call.func, ast.Name) and call.func.id.istitle()
        )
        return not is_docstring and not is_call
    return isinstance(node, ast.AnnAssign) and node.value is None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
