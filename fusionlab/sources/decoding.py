"""Text as people save and paste it, made plain. Every line keeps its number."""

import codecs
import re

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_INVISIBLE = re.compile(r"\x1b\[[\d;]*[A-Za-z]|[\u200b-\u200d\u2060\ufeff\x0c\x1a]")
_SPACES = re.compile(r"[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_QUOTES = str.maketrans("‘’“”", "''\"\"")  # noqa: RUF001
_INDENT = re.compile(r"^[ \t]+", re.M)


def decode(data: bytes) -> str | None:
    """The text, with plain line ends, or None if the data is no text."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and data[:400].count(0) > len(data[:400]) / 3:  # UTF-16 with no mark
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8-sig")
    except UnicodeError:
        text = data.decode(encoding or "cp1252", errors="replace")
    if "\0" in text.rstrip("\0"):
        return None
    return re.sub(r"\r*\n|\r", "\n", text.rstrip("\0"))


def plain(text: str) -> str:
    """Undo what browsers, chats and terminals do to code."""
    text = _SPACES.sub(" ", _INVISIBLE.sub("", text)).translate(_QUOTES)
    return _INDENT.sub(lambda indent: indent[0].expandtabs(4), text)
