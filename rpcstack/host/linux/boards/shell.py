"""Calling the functions of functions.sh in a device's shell, and reading all that it prints."""

import itertools
import math
import re
import shlex
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import trio

from rpcstack.host.board import OnOutput, Outcome

_LINE_BYTES = 2000
_LAST_LINES = 3
# A kernel that prints without end must not take the time of other devices.
_LINES_AT_ONCE, _LINES_PER_S = 200, 5000


class Answer(NamedTuple):
    """What one call gave."""

    outcome: Outcome
    told: list[str]


class _Call(NamedTuple):
    """A call that has not been answered yet."""

    lines_before: int
    told: list[str]
    answers: trio.MemorySendChannel[Answer]


class Shell:
    """One `sh`, whose answers arrive among the output of the commands that it runs."""

    def __init__(self, process: trio.Process, connection: str, on_output: OnOutput) -> None:
        assert process.stdin
        assert process.stdout
        self._stdin, self._stdout = process.stdin, process.stdout
        # A server prints into the same stream, and may have left half a line before it.
        self._answer = re.compile(rf"{connection} (\d+) (?:more (.*)|done (\d+))$")
        self._on_output = on_output
        self._numbers = itertools.count()
        self._calls: dict[str, _Call] = {}
        self._sending = trio.Lock()
        self._lines = 0
        self._last_lines: deque[str] = deque(maxlen=_LAST_LINES)

    def last_words(self, lines_before: int = 0) -> str:
        count = min(self._lines - lines_before, len(self._last_lines))
        return "; ".join(list(self._last_lines)[-count:] if count else ())

    async def send(self, script: str) -> None:
        """In braces, so that a line which a lost link cuts short is not run."""
        async with self._sending:
            with suppress(trio.BrokenResourceError):  # Its end is noticed elsewhere.
                await self._stdin.send_all(f"{{ {script}\n}}\n".encode(errors="surrogateescape"))

    async def call(self, function: str, *words: object, script: str = "") -> Answer:
        """`script` is more arguments, which the shell is to expand."""
        number = str(next(self._numbers))
        answers, answered = trio.open_memory_channel[Answer](math.inf)
        self._calls[number] = _Call(self._lines, [], answers)
        try:
            await self.send(f"{function} {number} {shlex.join(map(str, words))} {script}")
            return await answered.receive()
        finally:
            del self._calls[number]

    async def read(self) -> None:
        """Until the output ends."""
        rest = b""
        while data := await self._stdout.receive_some(1 << 16):
            *lines, rest = (rest[-2 * _LINE_BYTES :] + data).split(b"\n")
            lines_before = self._lines
            for line in filter(bytes.strip, lines):
                self._hear(line.decode(errors="replace").rstrip(), lines_before)
            if (printed := self._lines - lines_before) > _LINES_AT_ONCE:
                self._on_output(f"({printed - _LINES_AT_ONCE} more lines)")
            if printed > _LAST_LINES:
                await trio.sleep(min(printed, _LINES_AT_ONCE) / _LINES_PER_S)

    def _hear(self, line: str, lines_before: int) -> None:
        found = self._answer.search(line)
        if printed := line[: found.start() if found else None][:_LINE_BYTES]:
            self._lines += 1
            self._last_lines.append(printed.strip())
            if self._lines - lines_before <= _LINES_AT_ONCE:
                self._on_output(printed)
        if found and (call := self._calls.get(found[1])):
            if found[3]:
                outcome = Outcome(int(found[3]), self.last_words(call.lines_before))
                call.answers.send_nowait(Answer(outcome, call.told))
            else:
                call.told.append(found[2])
