"""The commands in users' files: argument lists, with placeholders in braces."""

import string
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

Command = Annotated[tuple[str, ...], Meta(min_length=1)]


def fill(command: Sequence[str], **values: object) -> list[str]:
    texts = {name: str(value) for name, value in values.items()}
    return [word.format_map(texts) for word in command]


def vet_placeholders(where: str, command: Sequence[str], known: Sequence[str]) -> set[str]:
    """Return the ones that it uses, or raise ValueError. `where` is its key in the file."""
    used = set()
    for word in command:
        if "\0" in word:
            raise ValueError(f"{where} has a NUL character, which no program can be given")
        try:
            fields = [field for _, *field in string.Formatter().parse(word) if field[0] is not None]
        except ValueError:
            raise ValueError(f"{where} has a lone brace in {word!r}; write it twice") from None
        names = [
            f"{name}{'!' * bool(conversion)}{conversion or ''}{':' * bool(spec)}{spec}"
            for name, spec, conversion in fields
        ]
        unknown = [name for name in names if name not in known]
        if unknown:
            choices = ", ".join(f"{{{one}}}" for one in known)
            raise ValueError(
                f"{where} has the unknown placeholder {{{unknown[0]}}}; use {choices}, "
                "or write a literal brace twice"
            )
        used.update(names)
    return used
