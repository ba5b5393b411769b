"""The worker's start: it imports torch once, and then serves jobs on standard input and output."""

import gc
import os
import sys
import warnings

from fusionlab.worker import server


def main() -> None:
    requests, replies = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # nothing that torch prints may reach the protocol
    for stream in (sys.stdout, sys.stderr):  # the client reads UTF-8, whatever the locale
        stream.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    # torch 2.1 would load nvFuser with itself, which then reads its variables before any fork.
    os.environ["TORCH_NVFUSER_LIBRARY_PATH"] = f"{os.devnull}/"
    gc.disable()  # importing torch makes many objects, and frees almost none
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns that a bare toolchain has no NumPy
        from fusionlab.worker import jobs  # imports torch, so it comes after all of the above
    jobs.warm_up()
    gc.freeze()
    gc.enable()
    server.serve(requests, replies, jobs.handle)
    os._exit(0)  # torch's own teardown takes a second
