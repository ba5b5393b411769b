"""Driving the real nvFuser: its front end, replaying programs, and capturing its dumps."""
