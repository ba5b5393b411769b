"""Turning files as people save and paste them into plain text. Every line keeps its number."""

import re

import charset_normalizer

# "utf_16" and "utf_32" need a byte order mark. A coloured log can be mistaken for "utf_16_be".
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252", "latin_1"]
_INVISIBLE = re.compile(r"\x1b\[[\d;]*[A-Za-z]|[\u200b-\u200d\u2060\ufeff\x0c\x1a]")
_SPACES = re.compile(r"[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_QUOTES = str.maketrans("‘’“”", "''\"\"")  # noqa: RUF001
_INDENT = re.compile(r"^[ \t]+", re.M)


def decode(data: bytes) -> str | None:
    """Return the text with Unix line ends, or None if the data is binary."""
    # The high threshold keeps logs with terminal colours, which it would otherwise reject as noise.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False
    ).best()
    text = str(match or "").rstrip("\0")
    return None if "\0" in text else re.sub(r"\r*\n|\r", "\n", text)


def undo_paste(text: str) -> str:
    """Undo what browsers, chats and terminals do to code: odd spaces, curly quotes and colours."""
    text = _SPACES.sub(" ", _INVISIBLE.sub("", text)).translate(_QUOTES)
    return _INDENT.sub(lambda indent: indent[0].expandtabs(4), text)
