"""Driving workers from the command's process, which never imports torch."""
