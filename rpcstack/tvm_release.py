"""Whether the installed TVM will do, found without importing it, which is slow and large."""

import importlib.util
from importlib import metadata
from pathlib import Path

_INSTALL = "pip install 'apache-tvm==0.27.0.post1' 'apache-tvm-ffi==0.1.14.*'"


def problem_with_serving() -> str | None:
    """A build from source states no version, so this goes by a file that came with 0.25."""
    spec = importlib.util.find_spec("tvm")
    if not spec or not (folders := spec.submodule_search_locations):
        return f"apache-tvm is not installed; {_INSTALL}"
    if not any(Path(folder, "support/cc.py").exists() for folder in folders):
        return f"the TVM in {folders[0]} is older than 0.25, which this needs; {_INSTALL}"
    return None


def problem_with_tuning() -> str | None:
    try:
        tvm, ffi = map(metadata.version, ("apache-tvm", "apache-tvm-ffi"))
    except metadata.PackageNotFoundError:
        return problem_with_serving()
    if tvm.startswith("0.27.0") and ffi.startswith(("0.1.15", "0.1.16")):
        return f"apache-tvm {tvm} segfaults while tuning with apache-tvm-ffi {ffi}; {_INSTALL}"
    return problem_with_serving()
