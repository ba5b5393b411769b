"""The parts of the markdown below its first tables: a sweep, a model, and a variant."""
