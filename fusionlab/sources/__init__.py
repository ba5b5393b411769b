"""Finding the Python to run in what users name on the command line."""
