"""The data that all parts share: programs, results, the worker's jobs, and their JSON."""
