"""Pure functions of a program."""
