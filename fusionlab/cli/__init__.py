"""The `fusionlab` command."""

import signal
import sys

from fusionlab.errors import UsageError

INTERRUPTED = 130  # the exit status


def main() -> None:
    from fusionlab.cli.commands import app

    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):  # as Ctrl-C
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="fusionlab")
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
