"""Running jobs in worker processes, from the command's process, which never imports torch."""
