"""Running a user's script or tests, and recording each call of a fusion."""
