"""Turning files as people save and paste them into plain text. Every line keeps its number."""

import re

_INVISIBLE = re.compile(r"\x1b\[[\d;]*[A-Za-z]|[\u200b-\u200d\u2060\ufeff\x0c\x1a]")
_SPACES = re.compile(r"[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_QUOTES = str.maketrans("‘’“”", "''\"\"")  # noqa: RUF001
_INDENT = re.compile(r"^[ \t]+", re.M)


def undo_paste(text: str) -> str:
    """Undo what browsers, chats and terminals do to code: odd spaces, curly quotes and colours."""
    text = _SPACES.sub(" ", _INVISIBLE.sub("", text)).translate(_QUOTES)
    return _INDENT.sub(lambda indent: indent[0].expandtabs(4), text)
