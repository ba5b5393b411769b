"""Turning files as people save and paste them into plain text. Every line keeps its number."""

import re

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_INVISIBLE = re.compile(r"\x1b\[[\d;]*[A-Za-z]|[\u200b-\u200d\u2060\ufeff\x0c\x1a]")
_SPACES = re.compile(r"[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_QUOTES = str.maketrans("‘’“”", "''\"\"")  # noqa: RUF001
_INDENT = re.compile(r"^[ \t]+", re.M)


def decode(data: bytes) -> str | None:
    """Return the text with Unix line ends, or None if the data is not text."""
    # Only the start is scored: terminal colours and zero-width spaces look like a wrong encoding.
    match = charset_normalizer.from_bytes(
        data,
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=32,
        threshold=1,
        preemptive_behaviour=False,
    ).best()
    text = str(match).rstrip("\0")
    if match is None or "\0" in text:
        return None
    return re.sub(r"\r*\n|\r", "\n", text)


def undo_paste(text: str) -> str:
    """Undo what browsers, chats and terminals do to code: odd spaces, curly quotes and colours."""
    text = _SPACES.sub(" ", _INVISIBLE.sub("", text)).translate(_QUOTES)
    return _INDENT.sub(lambda indent: indent[0].expandtabs(4), text)
