"""Runs in a toolchain's Python, with torch and nvFuser but none of fusionlab's dependencies."""
