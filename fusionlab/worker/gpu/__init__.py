"""The GPU that a fork runs on: its properties, its tensors, its launches and their time."""
