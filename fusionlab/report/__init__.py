"""Rendering results as markdown, graphs, plots and terminal output. `analysis` ranks them."""
