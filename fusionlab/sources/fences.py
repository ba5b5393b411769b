"""Finding the fences of markdown's code blocks."""

from markdown_it import MarkdownIt

_PARSER = MarkdownIt("zero").enable("fence").disable("inline")


def is_fence(line: str) -> bool:
    """Whether a line opens or closes a fenced block, at any indent.

    Each line is judged alone. Pasted logs nest fences and leave them open, and the `~~~^^^` of a
    traceback opens one, so pairing them up would hide the real ones.
    """
    if "```" not in line and "~~~" not in line:  # this is asked of every line of code
        return False
    return any(token.type == "fence" for token in _PARSER.parse(line.lstrip()))
