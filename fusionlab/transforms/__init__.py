"""Pure functions of a program: retyping, rewriting, shrinking, extracting and printing it."""
