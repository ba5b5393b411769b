"""The fork that a job runs in: who handles which job, and how a handler reaches the command."""

import contextlib
import io
import os
import pickle
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from fusionlab.jobs import Answer, Job

Handler = Callable[[Any], Answer]

_PLAIN_TYPES: tuple[type, ...] = (int, float, complex, tuple)
_KNOWN_TO_COMMAND = {"fusionlab", *sys.stdlib_module_names}

cleanup = contextlib.ExitStack()  # it is closed when the job has ended
_handlers: dict[type, Handler[Any]] = {}
_connections: dict[int, Connection] = {}  # by process, so that a user's own forks have none


def handles(kind: type[Job[Answer]]) -> Callable[[Handler[Answer]], Handler[Answer]]:
    """Mark the function that does a kind of job."""
    return lambda handler: _handlers.setdefault(kind, handler)


def do(job: Job[Answer]) -> Answer:
    answer: Answer = _handlers[type(job)](job)
    return answer


def connect(connection: Connection) -> None:
    _connections[os.getpid()] = connection


def send(kind: str, data: Any) -> None:
    if connection := _connections.get(os.getpid()):
        connection.send_bytes(pickled((kind, data)))


def send_event(event: Any) -> None:
    send("event", event)


def pickled(data: Any) -> bytes:
    buffer = io.BytesIO()
    _PlainPickler(buffer).dump(data)
    return buffer.getvalue()


class _PlainPickler(pickle.Pickler):
    """Turns a torch.Size or a user's enum into its plain type, as the command cannot import it."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, str):
            return str, (str.__str__(obj),)
        for kind in _PLAIN_TYPES:
            if isinstance(obj, kind) and type(obj) is not kind:
                return kind, (kind(obj),)
        kind = obj if isinstance(obj, type) else type(obj)
        if kind.__module__.partition(".")[0] not in _KNOWN_TO_COMMAND:
            raise TypeError(f"a {kind.__name__} cannot be sent back: give a number or a string")
        return NotImplemented
