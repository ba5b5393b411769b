"""The environments that hold torch and nvFuser."""
