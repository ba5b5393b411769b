"""Finding scripts among prose: in an issue, a chat or a log.

Markdown is only one of the things that scripts are pasted into, and logs nest fences and prefix
every line. So this reads lines, and a fence is one more line that is not Python.
"""

import ast
import re
from collections.abc import Iterator

from fusionlab.sources import blocks, decoding
from fusionlab.sources.blocks import Block

_ANCHOR = re.compile(
    r"import torch\b|from nvfuser\S* import|def \w+\( ?fd\b|with FusionDefinition\("
)
_LONGEST_PREFIX, _FEWEST_PREFIXED = 200, 3
_LOOKS_LIKE_CODE = re.compile(
    r"def \w+ ?\(|class \w+[:(]|with \S*FusionDefinition|from \S+ import |fd\.\w+[.(]|@[\w.]+(\(|$)"
    r"|[\w.]+(, \w+)* = ([\[(]|fd\.|torch\.)"
)
_CONTINUES = re.compile(r"(else|finally) *:|(elif|except)\b.*:")
_FENCE = re.compile(r"\s*(```|~~~)")
_CLOSING_MARKUP = re.compile(r"(?<=[^`\s])\s*(```|</code>|</pre>)+\s*$")
_QUOTED_BY_TRACEBACK = re.compile(r'\s*File ".*", line \d+')
_TOKEN = re.compile(r"""\"\"\"|'''|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*|[()\[\]{}]""")


def scripts(text: str) -> list[str]:
    """One script for each block that defines a fusion."""
    found = list(_blocks(_without_prefixes([_CLOSING_MARKUP.sub("", s) for s in text.split("\n")])))
    defining = [index for index, block in enumerate(found) if block.defines_fusion]
    result = []
    for index, following in zip(defining, [*defining[1:], len(found)], strict=False):
        # Where prose parts a definition from its execution, they are still one script.
        runs = next((i for i in range(index, following) if _runs(found[i], found[index])), index)
        result.append(blocks.script(found, [index, runs], standalone=True))
    return result


def _runs(block: Block, definition: Block) -> bool:
    return block.executes and (block is definition or bool(block.names[0] & definition.names[1]))


def _without_prefixes(lines: list[str]) -> list[str]:
    """Remove what a quote or a log puts before each line of a script. Its digits may vary."""
    for index in range(len(lines)):
        anchor = _ANCHOR.search(lines[index], 0, _LONGEST_PREFIX)
        prefix = lines[index][: anchor.start()].strip() if anchor else ""
        if not prefix or prefix.startswith(("#", "`")):
            continue
        pattern = re.sub(r"\d+", r"\\d+", re.escape(prefix)).replace(r"\ ", " *")
        starts = re.compile(
            r"\s*" + (r"(>>>|\.\.\.)" if prefix in (">>>", "...") else pattern) + " ?"
        )
        first = last = index
        while first > 0 and starts.match(lines[first - 1]):
            first -= 1
        while last + 1 < len(lines) and (starts.match(lines[last + 1]) or not lines[last + 1]):
            last += 1
        if last - first + 1 >= _FEWEST_PREFIXED:
            lines[first : last + 1] = [
                decoding.plain(starts.sub("", each, 1)) for each in lines[first : last + 1]
            ]
    return lines


def _blocks(lines: list[str]) -> Iterator[Block]:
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
    """The statement that starts here, if one does. Code with a syntax error in it is one too."""
    first, indent = lines[start].strip(), _indent(lines[start])
    if _FENCE.match(first):
        return None
    surely_code = _LOOKS_LIKE_CODE.match(first) and not first.startswith("@")
    if not surely_code and not _may_start_code(first):
        return None
    taken = [line[min(indent, _indent(line)) :] for line in lines[start : _end(lines, start)]]
    tree = blocks.parse("\n".join(taken))
    if isinstance(tree, SyntaxError):
        return taken if surely_code else None
    return None if all(map(_is_prose, tree.body)) else taken


def _may_start_code(line: str) -> bool:
    """Spares prose the search for its end."""
    tree = blocks.parse(f"{line}\n pass" if line.split("#")[0].rstrip().endswith(":") else line)
    unfinished = r"never closed|unterminated triple|unexpected EOF|expected 'except'"
    return (
        not isinstance(tree, SyntaxError) or line[0] == "@" or bool(re.search(unfinished, tree.msg))
    )


def _end(lines: list[str], start: int) -> int:
    indent, depth, string, joined = _indent(lines[start]), 0, "", True
    end = start
    for index in range(start, len(lines)):
        line, bare = lines[index], lines[index].strip()
        if not bare or (bare.startswith("#") and not string):
            continue
        inside = joined or string or depth > 0 or _indent(line) > indent or _CONTINUES.match(bare)
        if not inside or (_FENCE.match(line) and not string):
            break
        for token in _TOKEN.findall(line):
            if token in ('"""', "'''") and string in ("", token):
                string = "" if string else token
            elif not string:
                depth += (token in "([{") - (token in ")]}")
        joined = bare.endswith("\\") or (bare.startswith("@") and _indent(line) == indent)
        end = index + 1
    return max(end, start + 1)


def _is_prose(node: ast.stmt) -> bool:
    """Lines such as "Versions", "[name]" and "torch: nightly" are Python too, but do nothing."""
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
