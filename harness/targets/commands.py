"""The commands of a target file. Each may use {python}, beside its own placeholders."""

import re
import shutil
import string
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from rpcstack import commands

# To nginx and to a shell, ${host} is a variable of their own.
_IN_TEXT = re.compile(r"\{\{(?P<doubled>[\w-]+)\}\}|(?<!\$)\{(?P<name>[\w-]+)\}")


def fill(command: Sequence[str], /, **values: object) -> list[str]:
    return commands.fill(command, **values, python=sys.executable)


def fill_only(command: Sequence[str], /, **values: object) -> list[str]:
    """Leave its other placeholders, and its doubled braces, for another program to fill."""
    values["python"] = sys.executable

    def rewrite(text: str, name: str | None) -> str:
        if name is None:
            return literal(text)
        return literal(text) + (literal(str(values[name])) if name in values else f"{{{name}}}")

    parse = string.Formatter().parse
    return ["".join(rewrite(text, name) for text, name, _, _ in parse(word)) for word in command]


def literal(word: str) -> str:
    """So that `fill` leaves it as it is."""
    return word.replace("{", "{{").replace("}", "}}")


def vet_placeholders(where: str, command: Sequence[str], known: Sequence[str]) -> set[str]:
    return commands.vet_placeholders(where, command, ("python", *known))


def vet_program(where: str, program: str, folder: Path, search_path: str | None = None) -> None:
    """Raise ValueError unless it can be run from this folder."""
    if not shutil.which(folder / program if "/" in program else program, path=search_path):
        hint = "; give each argument as a string of its own" if " " in program else ""
        raise ValueError(f"{where} runs {program!r}, which is missing or not executable{hint}")


def placeholders_in(text: str) -> set[str]:
    """Those that `fill_known` would fill, if it knew them."""
    return {found["name"] for found in _IN_TEXT.finditer(text) if found["name"]}


def fill_known(text: str, values: Mapping[str, object], *, undouble: bool = False) -> str:
    """For text whose other braces are its own, as in a config file."""

    def value_of(found: re.Match[str]) -> str:
        if undouble and found["doubled"] in values:
            return found[0][1:-1]
        return str(values.get(found["name"], found[0]))

    return _IN_TEXT.sub(value_of, text)
