"""The `fusionlab` command."""

import io
import signal
import sys

from fusionlab.errors import UsageError

INTERRUPTED = 130  # the exit status


def main() -> None:
    from fusionlab.cli.commands import app

    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):  # as Ctrl-C
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale may have no µ or →
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="replace")
    try:
        app(prog_name="fusionlab")
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
