"""A night's page, its summary, and a few lines for the terminal."""

from datetime import datetime
from pathlib import Path

from harness.report import write_files
from harness.report.render import render
from harness.report.statistics import duration
from harness.report.terminal import printable
from harness.tvm.night.account import Night


def write_night(night: Night, folder: Path) -> str:
    """Times of day are as on this machine."""
    began = datetime.fromtimestamp(night.began).astimezone()
    ended = datetime.fromtimestamp(night.began + night.duration_s, began.tzinfo)
    facts = {"night": night, "headline": headline(night), "began": began, "ended": ended}
    page, summary = (render(name, facts, __package__) for name in ("night.html", "night.md"))
    path = write_files(folder, page, summary)
    return "\n".join([*map(printable, (headline(night), *night.gaps)), f"Report: {path}"])


def headline(night: Night) -> str:
    """A real night, in a sentence or three."""
    sessions, devices = _count(night.sessions, "session"), _count(len(night.devices), "device")
    sentences = [f"{sessions} on {devices} in {duration(night.duration_s)}."]
    if night.troubled:
        worst = night.troubled[0]
        sentences.append(
            f"{_count(len(night.troubled), 'device')} had trouble, and the worst was {worst.name}, "
            f"which lost {duration(worst.lost_s)}."
        )
    if night.tracker_restarts:
        times = _count(night.tracker_restarts, "time")
        sentences.append(
            f"The tracker was down {times}, for up to {duration(night.tracker_down_s)}."
        )
    return " ".join(sentences if sentences[1:] else [*sentences, "The tracker saw no trouble."])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
