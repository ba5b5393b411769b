"""Reading what nvFuser prints into segments: pure functions of text, so tests need no torch."""
