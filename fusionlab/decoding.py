"""Turning a file's bytes into text."""

import re

import charset_normalizer

# "utf_16" and "utf_32" need a byte order mark. A coloured log can be mistaken for "utf_16_be".
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252", "latin_1"]


def decode(data: bytes) -> str | None:
    """Return the text with Unix line ends, or None if the data is binary."""
    # The high threshold keeps logs with terminal colours, which it would otherwise reject as noise.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False
    ).best()
    text = str(match or "").rstrip("\0")
    return None if "\0" in text else re.sub(r"\r*\n|\r", "\n", text)
