"""What people read, rendered from a run's JSON data alone."""
