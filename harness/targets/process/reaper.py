"""The parent of all of one machine's processes. It runs as a script.

It takes orders on standard input. When that closes, because the harness has finished or been
killed, it kills its descendants and removes its folder. Its own reports share standard output with
its children's logs, so that the harness reads both in the order they happened.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from rpcstack.descendants import adopt_orphans, kill_descendants
from rpcstack.folders import remove_tree

MARK = b"\0reaper "
_PARTING_S = 30
_TRIES_TO_REMOVE = 30


def _say(*report: object) -> None:
    with suppress(BrokenPipeError):  # The harness has gone, as standard input will show.
        os.write(1, b"\n" + MARK + json.dumps(report).encode() + b"\n")


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            _say("exited", ended[0], os.waitstatus_to_exitcode(ended[1]))


def _start(order: dict[str, Any]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        **order, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, start_new_session=True
    )


def _remove(folder: Path) -> None:
    """When the harness is killed, another reaper's processes may write here a moment longer."""
    for _ in range(_TRIES_TO_REMOVE):
        if remove_tree(folder):
            return
        time.sleep(0.1)


def _main() -> None:
    adopt_orphans()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Kernels crash on purpose.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    children = []  # Popen reaps the ones that are forgotten, and would hide their status.
    parting = None
    with ExitStack() as cleanup:
        folder = tempfile.mkdtemp(prefix="rpcharness-")
        cleanup.callback(_remove, Path(folder))
        try:
            _say("reply", folder)
            for verb, order in map(json.loads, sys.stdin):
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                if verb == "start":
                    try:
                        children.append(_start(order))
                        _say("started", children[-1].pid)
                    except OSError as error:
                        _say("reply", error.strerror)
                else:
                    if verb == "kill":
                        kill_descendants()
                    else:
                        parting = order
                    _say("reply", None)
                signal.signal(signal.SIGCHLD, _reap)
                _reap()
        finally:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            kill_descendants()
            if parting:
                with suppress(OSError, subprocess.TimeoutExpired):
                    _start(parting | {"stdout": subprocess.DEVNULL}).wait(_PARTING_S)
                kill_descendants()


if __name__ == "__main__":
    _main()
    os._exit(0)  # The harness waits for this, and Python's own clean-up is a fifth of our life.
