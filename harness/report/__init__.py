"""Reports: one offline HTML page, a Markdown summary, and a few lines for the terminal."""

from pathlib import Path

from harness.report.render import render_markdown, render_page
from harness.report.terminal import answers, tally
from harness.results import FILE_NAME, Run
from harness.userfiles import vet_output

PAGE_NAME = "index.html"
SUMMARY_NAME = "summary.md"
# How each file begins, in every release.
_SIGNATURES = {
    PAGE_NAME: rb'(?s).*<title>Reliability report</title>\s*<link rel="icon" href="data:,">',
    SUMMARY_NAME: rb"## .+\s+\| target \| answer \| held \| violated \| inconclusive \||"
    rb"## What happened on the farm\?\s+.+ sessions? on ",
    FILE_NAME: rb'\{\s*"format":\s*\d+,\s*"began":',
}


def vet_folder(folder: Path) -> None:
    """Before a long run, and not after it: its report must fit, and replace no user's file."""
    for name, signature in _SIGNATURES.items():
        vet_output(folder / name, signature, "a report")


def save_unfinished(run: Run, folder: Path) -> None:
    """If this run is killed, an earlier one must not pass for it."""
    run.save(folder)
    for name in PAGE_NAME, SUMMARY_NAME:
        (folder / name).unlink(missing_ok=True)


def publish(run: Run, folder: Path) -> str:
    """Save a run with its reports, and return what to tell the user."""
    run.save(folder)
    return write_reports([run], folder)


def write_reports(runs: list[Run], folder: Path, baseline: list[Run] | None = None) -> str:
    page = write_files(folder, render_page(runs, baseline), render_markdown(runs, baseline))
    unfinished = "" if all(run.finished for run in runs) else " (of a run that was cut short)"
    return "\n".join([tally(runs), *answers(runs), f"Report{unfinished}: {page}"]).lstrip()


def write_files(folder: Path, page: str, summary: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / PAGE_NAME).write_text(page, encoding="utf-8")
    (folder / SUMMARY_NAME).write_text(summary, encoding="utf-8")
    return (folder / PAGE_NAME).absolute()
