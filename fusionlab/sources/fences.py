"""Finding the fences of markdown's code blocks."""

from collections.abc import Sequence

from markdown_it import MarkdownIt

_PARSER = MarkdownIt("zero").enable(["fence", "blockquote"]).disable("inline")


def fence_lines(lines: Sequence[str]) -> set[int]:
    """Return the indices of the lines that open or close a fenced block.

    A fence counts at any indent, as people paste them into lists and logs.
    """
    indices = set()
    for token in _PARSER.parse("\n".join(line.lstrip() for line in lines) + "\n"):
        if token.type == "fence" and token.map:
            start, end = token.map
            indices.add(start)
            is_closed = end - start == token.content.count("\n") + 2
            if is_closed:
                indices.add(end - 1)
    return indices
