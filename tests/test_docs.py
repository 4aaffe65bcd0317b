"""The manual: its examples run as written in an empty folder, and its tables are whole."""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from msgspec import structs

import pytest_rpcharness
from harness.cli import rpcharness
from harness.history.description import Limits
from harness.lookup import GUARANTEES
from harness.targets.file import ProgramTable
from harness.tvm.checks import CHECKS
from harness.tvm.file import FarmFile, FarmServerTable, TrackerTable
from rpcstack.cli import rpcstack
from rpcstack.gateway.devices import Device

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A comment above a block names the file that it is, or says to run it, and with what status. The
# next block after one that is run shows what it prints.
BLOCK = re.compile(
    r"<!-- (file|run)(?:: (\S+))? -->\n```\w+\n((?:(?!```).)*)```\n"
    r"(?:(?:(?!```|<!--).)*```text\n(.*?)```)?",
    re.DOTALL,
)
EXAMPLES = {page.name: found for page in PAGES if (found := BLOCK.findall(page.read_text()))}
NEXT_BLOCK = "~~~~"
# Times, pids and the like differ in each run. How many scenarios had which outcome does not.
FREE_NUMBER = r"\b\d(?:[.,]?\d)*\b(?!(?:[.,]?\d)* (?:held|violated|skipped|inconclusive|of|ok)\b)"
FREE_TEXT = r" ?\.\.\.|/home/you|(?<=replay-)\w+"


def missing_line(shown, printed):
    """The first line shown that was not printed in its turn. `...` stands for anything."""

    def lines_of(text):
        return (re.sub(FREE_NUMBER, "N", " ".join(line.split())) for line in text.splitlines())

    rest = lines_of(printed)
    for line in lines_of(shown):
        pattern = ".*".join(map(re.escape, re.split(FREE_TEXT, line)))
        if line not in ("", "...") and not any(re.fullmatch(pattern, one) for one in rest):
            return line
    return None


@pytest.mark.docs
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples(page, tmp_path):
    script, outputs = ["trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT", "trap 'exit 1' TERM"], []
    for kind, detail, text, shown in EXAMPLES[page]:
        if kind == "file":
            (tmp_path / detail).write_text(text)
        else:
            script += [f"{line}\n[ $? = {detail or 0} ] || exit 1" for line in text.splitlines()]
            script.append(f"echo {NEXT_BLOCK}")
            outputs.append(shown)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    arguments = ["timeout", "600", "bash", "-c", "\n".join(script)]
    ran = subprocess.run(arguments, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "Traceback" not in ran.stdout + ran.stderr
    for shown, printed in zip(outputs, ran.stdout.split(NEXT_BLOCK)[:-1], strict=True):
        assert missing_line(shown, printed) is None, printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_example_is_found_and_shows_what_it_prints(page):
    blocks = EXAMPLES.get(page.name, [])
    assert len(blocks) == len(re.findall("<!--", page.read_text()))
    assert [
        text for kind, _, text, shown in blocks if kind == "run" and not shown.strip(".\n")
    ] == []


@pytest.mark.parametrize(
    ("printed", "missing"),
    [
        ("noise\nat 12.5 s, board-1: pid 7 lives on\n  sim: 1 held", None),
        ("at 12.5 s, board-1: pid 7\nsim: 2 held", "sim: 1 held"),
        ("at 12.5 s, board-1: pid 7\nsim: 1 held, 1 violated", "sim: 1 held"),
        ("sim: 1 held\nat 12.5 s, board-1: pid 7", "sim: 1 held"),
        ("Traceback (most recent call last):", "at N s, board-N: pid N ..."),
    ],
)
def test_what_counts_as_the_same_output(printed, missing):
    assert missing_line("at 3.82 s, board-1: pid 25846 ...\n...\nsim: 1 held", printed) == missing


def as_anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in map(as_anchor, headings), link


def in_tables(page, columns=1):
    """The code in the first columns of a page's tables."""
    rows = re.findall(r"^\|(.*)\|$", (ROOT / "docs" / page).read_text(), re.MULTILINE)
    cells = " ".join(cell for row in rows for cell in row.split("|")[:columns])
    return {code.split()[0].strip('[]"') for code in re.findall(r"`([^`]+)`", cells)}


@pytest.mark.parametrize("group", [rpcstack, rpcharness], ids=lambda group: group.name)
def test_each_flag_has_help_and_is_in_a_table(group):
    context = click.Context(group)
    for name in group.list_commands(context):
        for option in group.get_command(context, name).params:
            if isinstance(option, click.Option):
                assert option.help, (name, option.opts)
                assert option.opts[0] in in_tables("commands.md"), (name, option.opts)


def test_each_flag_of_the_plugin_is_in_a_table():
    flags = re.findall(r'"(--rpc-[a-z-]+)"', Path(pytest_rpcharness.__file__).read_text())
    assert flags
    assert set(flags) <= in_tables("commands.md", columns=2)


def test_each_key_of_a_users_file_is_in_a_table():
    def keys(table, prefix=""):
        return {prefix + field.encode_name for field in structs.fields(table)}

    nested = (
        keys(FarmServerTable, "server.")
        | keys(ProgramTable, "programs.NAME.")
        | keys(TrackerTable, "tracker.")
        | keys(Limits)
    )
    assert (keys(FarmFile) - {"server", "tracker", "programs"}) | nested <= in_tables("targets.md")
    assert keys(Device) <= in_tables("gateway.md")


def test_each_check_and_guarantee_is_in_the_table():
    table = (ROOT / "docs/checks.md").read_text()
    assert [check.name for check in CHECKS if f"| {check.name} |" not in table] == []
    assert set(GUARANTEES) <= in_tables("checks.md")
