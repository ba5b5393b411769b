"""The commands that try many programs on the compiler: fix, reduce and extract."""
