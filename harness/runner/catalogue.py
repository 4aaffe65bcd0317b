"""Where the shipped scenarios are, and how to run them from any folder."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def catalogue_arguments() -> list[str]:
    # A wheel holds them inside the package; a checkout, beside it.
    folder = _PACKAGE / "scenarios"
    folder = folder if folder.exists() else _PACKAGE.parent / "scenarios"
    # No configuration, conftest or cache of the user's folder applies to them.
    alone = ["-c", os.devnull, f"--rootdir={folder}", "--noconftest", "-p", "no:cacheprovider"]
    return [str(folder), *alone, "--import-mode=importlib"]
