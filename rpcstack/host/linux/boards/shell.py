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

_READ_BYTES = 1 << 16
_LINE_BYTES = 2000
_LAST_LINES = 3
# More are dropped: to hold a kernel up would change its timing, and to log all, other devices'.
_LINES_PER_S = 1000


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
        self._connection = connection.encode()
        # A server prints into the same stream, and may have left half a line before it.
        self._answer = re.compile(rf"{connection} (\d+) (?:more (.*)|done (\d+))$")
        self._on_output = on_output
        self._numbers = itertools.count()
        self._calls: dict[str, _Call] = {}
        self._sending = trio.Lock()
        self._lines = self._dropped = 0
        self._room, self._second_ends_at = 0, -math.inf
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
        while data := await self._stdout.receive_some(_READ_BYTES):
            text, _, rest = (rest[-2 * _LINE_BYTES :] + data).rpartition(b"\n")
            if trio.current_time() >= self._second_ends_at:
                self._begin_a_second()
            *lines, surplus = (text + b"\n").split(b"\n", max(0, self._room))
            self._room -= len(lines)
            answers = re.findall(self._connection + rb" \d+ .*", surplus)
            self._dropped += surplus.count(b"\n") - len(answers)
            lines += answers
            for line in lines:
                self._hear(line.decode(errors="replace").rstrip())
            if len(data) == _READ_BYTES:
                await trio.sleep(0.001)  # An endless flood must not take a whole core.

    def _begin_a_second(self) -> None:
        if self._dropped:
            self._on_output(f"({self._dropped} lines were dropped)")
        self._room, self._dropped = _LINES_PER_S, 0
        self._second_ends_at = trio.current_time() + 1

    def _hear(self, line: str) -> None:
        found = self._answer.search(line)
        if printed := line[: found.start() if found else None][:_LINE_BYTES]:
            self._lines += 1
            self._last_lines.append(printed.strip())
            self._on_output(printed)
        if found and (call := self._calls.get(found[1])):
            if found[3]:
                outcome = Outcome(int(found[3]), self.last_words(call.lines_before))
                call.answers.send_nowait(Answer(outcome, call.told))
            else:
                call.told.append(found[2])
