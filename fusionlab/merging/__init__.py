"""Writing a merged module from a trace. These are pure functions of plain data."""
