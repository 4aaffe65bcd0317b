"""A daemon's log. All its processes write into pipes, which the top one never lets fill."""

import gc
import logging
import os
import select
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO

import click
import msgspec

from rpcstack.events import Event, LinesDropped, Output, Stopped, printable
from rpcstack.host.linux import logger
from rpcstack.host.linux.background_writer import BackgroundWriter

_BACKLOG_BYTES = 4 << 20  # Of what kernels print. Our own lines may fill as much again.
_LINE_BYTES = 1 << 16
_PARTING_S = 1.0


class _TextFormatter(logging.Formatter):
    """Formats a record as a line for people."""

    def format(self, record: logging.LogRecord) -> str:
        device = getattr(record, "device", None)
        text = printable(f"{device}: {record.msg}" if device else record.msg)
        return f"{self.formatTime(record)} {record.levelname} {text}"


class _JsonFormatter(logging.Formatter):
    """Formats a record as one JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        event = getattr(record, "event", record.msg)
        fields = {
            "time": record.created,
            **msgspec.to_builtins(event),
            "message": str(event),
            "process": record.process,
            "collections": sum(generation["collections"] for generation in gc.get_stats()),
        }
        if device := getattr(record, "device", None):
            fields["device"] = device
        return msgspec.json.encode(fields).decode()


class _PipeHandler(logging.Handler):
    """Writes records into the pipe that the top process empties."""

    def __init__(self, pipe: int) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError, ValueError):
            # A kernel may have left half a line there.
            os.write(self._pipe, f"\n{self.format(record)}\n".encode())


class _PipeForwarder:
    """Moves what arrives in the pipes to the daemon's real standard output and error."""

    def __init__(self, formatter: logging.Formatter) -> None:
        self._formatter = formatter
        self._real = {number: FileIO(os.dup(number), "w") for number in (1, 2)}
        self._writers = {number: BackgroundWriter(file) for number, file in self._real.items()}
        self._sources: dict[FileIO, int | None] = {}  # Each with its stream. None: events.
        self._unfinished: dict[FileIO, bytes] = {}
        self.events = self._add_pipe(None)
        for number in self._real:
            os.dup2(pipe := self._add_pipe(number), number)
            os.close(pipe)
        for file in *self._real.values(), *self._sources:
            os.register_at_fork(after_in_child=file.close)
        self._thread = threading.Thread(target=self._run, name="log forwarder", daemon=True)
        self._thread.start()

    def close(self) -> None:
        os.close(self.events)
        for number, file in self._real.items():
            os.dup2(file.fileno(), number)
        self._thread.join(_PARTING_S)
        for writer in self._writers.values():
            writer.flush(_PARTING_S)

    def _add_pipe(self, stream: int | None) -> int:
        reading, writing = os.pipe()
        self._sources[FileIO(reading)] = stream
        return writing

    def _run(self) -> None:
        sources = list(self._sources)
        while sources:
            for source in select.select(sources, [], [])[0]:
                if not (data := source.read(_LINE_BYTES)):
                    sources.remove(source)
                self._pass_on(source, data)

    def _pass_on(self, source: FileIO, data: bytes) -> None:
        stream, log = self._sources[source], self._writers[2]
        if stream and not isinstance(self._formatter, _JsonFormatter):
            self._writers[stream].offer(data, _BACKLOG_BYTES)
            return
        *lines, rest = (self._unfinished.pop(source, b"") + data).split(b"\n")
        if data and len(rest) < _LINE_BYTES:
            self._unfinished[source] = rest
        else:
            lines.append(rest)
        if dropped := log.dropped:
            is_told = log.offer(self._line(LinesDropped(dropped)), _BACKLOG_BYTES // 2)
            log.dropped = 0 if is_told else dropped
        text = b"".join(self._tidy(line, stream) for line in lines if line)
        log.offer(text, _BACKLOG_BYTES if stream else 2 * _BACKLOG_BYTES)

    def _tidy(self, line: bytes, stream: int | None) -> bytes:
        if not stream:
            with suppress(ValueError, RecursionError):
                if isinstance(self._formatter, _JsonFormatter):
                    msgspec.json.decode(line, type=dict[str, object])
                return line + b"\n"
        return self._line(Output(line.decode(errors="replace")))

    def _line(self, event: Event) -> bytes:
        record = logging.makeLogRecord({"msg": event, "levelname": "WARNING"})
        return f"{self._formatter.format(record)}\n".encode()


@contextmanager
def daemon_log(silent: bool, as_json: bool) -> Iterator[None]:
    """As JSON, it also takes in whatever is printed, and the error that ends the daemon."""
    # Standard streams that were closed must not lend their numbers to our sockets.
    while (nothing := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(nothing, True)
    os.dup2(nothing, 0)
    os.close(nothing)
    formatter = _JsonFormatter() if as_json else _TextFormatter()
    forwarder = _PipeForwarder(formatter)
    handler = _PipeHandler(forwarder.events)
    handler.setFormatter(formatter)
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if silent else logging.INFO)
    logger.propagate = False  # A kernel may configure the root logger.
    try:
        yield
    except Exception as error:
        if not as_json:
            raise
        is_ours = isinstance(error, click.ClickException)
        logger.error(Stopped(printable(error) if is_ours else traceback.format_exc()))
        sys.exit(getattr(error, "exit_code", 1))
    finally:
        logger.removeHandler(handler)
        forwarder.close()
