"""Pure functions of results: times, findings, expectations, sweeps, diffs and their ranking."""
