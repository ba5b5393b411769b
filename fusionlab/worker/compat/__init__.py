"""Every older spelling, module name and removed op of nvFuser's Python API."""
