"""Commands for a report, which must work in whatever folder they are pasted."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

# With -P, since the folder may have a `harness` of its own.
_AS_MODULES = {"rpcharness": ("-P", "-m", "harness"), "pytest": ("-m", "pytest")}
# Not the usual folder, whose report the reader may have open.
AGAIN = "reports-again"


def pasteable(program: str, arguments: Iterable[str]) -> str:
    """A program that is not on PATH, as in a venv that make uses, is named through its Python."""
    start = [program] if shutil.which(program) else [sys.executable, *_AS_MODULES[program]]
    return shlex.join([*start, *arguments])


def anchored(word: str) -> str:
    """With a file that it names made absolute, after `--option=` too."""
    option, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
    path = Path(value)
    return f"{option}{equals}{path.absolute()}" if path.suffix and os.path.isfile(path) else word
