"""Where the shipped scenarios are, and how to run them from any folder."""

import inspect
import math
import os
import runpy
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def catalogue_folder() -> Path:
    # A wheel holds them inside the package; a checkout, beside it.
    folder = _PACKAGE / "scenarios"
    return folder if folder.exists() else _PACKAGE.parent / "scenarios"


@cache
def count_scenarios() -> int:
    """On one target. pytest cannot say, since it may have been asked to collect only some."""
    count = 0
    for file in catalogue_folder().glob("test_*.py"):
        for name, test in runpy.run_path(str(file)).items():
            if name.startswith("test_") and "farm" in inspect.signature(test).parameters:
                marks = getattr(test, "pytestmark", ())
                count += math.prod(len(one.args[1]) for one in marks if one.name == "parametrize")
    return count


def isolating_arguments() -> list[str]:
    """For pytest, so that no configuration, conftest, cache or plugin of the user's applies."""
    alone = ["-c", os.devnull, "--noconftest", "-p", "no:cacheprovider"]
    plugins = ["--disable-plugin-autoload", "-p", "rpcharness", "-p", "trio", "-p", "xdist"]
    plugins += ["-p", "no:unraisableexception"]  # Its hunt for garbage is a tenth of a short run.
    return [*alone, *plugins, f"--rootdir={catalogue_folder()}", "--import-mode=importlib"]
