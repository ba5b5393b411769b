"""Pure functions of a result: what it costs, and what is worth saying about it."""
