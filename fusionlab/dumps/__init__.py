"""Parsing what nvFuser prints into segments. These are pure functions of text, without torch."""
