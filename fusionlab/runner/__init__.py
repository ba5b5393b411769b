"""From sources to variants, and from variants to results. `pipeline.py` is the place to start."""
