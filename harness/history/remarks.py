"""What is known of one system: the setting that helps, what its manual admits, and its races."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, convert

# What happened in a scenario. docs/drivers.md defines each.
Situation = Literal[
    "hang",
    "overrun",
    "stubborn",
    "child",
    "daemon",
    "crash",
    "careless",
    "large reply",
    "fraction",
    "queue",
    "late start",
    "second run",
    "left",
    "neighbour",
    "next call",
    "wrong answer",
    "lost capacity",
    "silence",
    "trickle",
    "fault",
    "network",
]
# Reports make a link of it, so it must be nothing else.
Link = Annotated[str, Meta(pattern=r"^(https://[\w./#%=?+-]+)?\Z")]


class Remark(Struct, frozen=True, forbid_unknown_fields=True):
    """Advice on a violation, in place of the check's own. The first that fits is given."""

    checks: tuple[str, ...]
    advice: str
    when: tuple[Situation, ...] = ()  # Any of these. With none, always.
    documented: str = ""  # What the system's manual says, if it admits to this.
    link: Link = ""  # To that page.


def read_remarks(module_file: str) -> tuple[Remark, ...]:
    """From the advice.toml beside it."""
    table = tomllib.loads(Path(module_file).with_name("advice.toml").read_text(encoding="utf-8"))
    return convert(table["remark"], tuple[Remark, ...])


class Race(Struct, frozen=True):
    """Where a system is inconsistent: a job whose process ends may get any of these codes."""

    codes: tuple[str, ...]
    under_s: float  # With a limit shorter than this.
