"""The manual's examples, run as written in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A comment above a block names the file that it is, or says to run it, and with what status.
BLOCK = re.compile(r"<!-- (file|run)(?:: (\S+))? -->\n```\w+\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples(page, tmp_path):
    script = ["trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT", "trap 'exit 1' TERM"]
    for kind, detail, text in BLOCK.findall(page.read_text()):
        if kind == "file":
            (tmp_path / detail).write_text(text)
        else:
            script += [f"{line}\n[ $? = {detail or 0} ] || exit 1" for line in text.splitlines()]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    arguments = ["timeout", "600", "bash", "-c", "\n".join(script)]
    ran = subprocess.run(arguments, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], link
