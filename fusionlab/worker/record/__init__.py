"""Running users' case files and scripts, and recording each fusion as a program."""
