"""The built-in faults. A class in any module here is known to scenarios, plans and soaks."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from harness.faults.fault import Fault as Fault
from harness.faults.scene import Scene as Scene

if TYPE_CHECKING:  # A type checker cannot follow what comes below.
    from harness.faults.board import *
    from harness.faults.clients import *
    from harness.faults.device import *
    from harness.faults.host import *
    from harness.faults.intruders import *
    from harness.faults.network import *
    from harness.faults.peers import *
    from harness.faults.sickness import *
    from harness.faults.stubs import *
    from harness.faults.tracker import *


def _discover() -> dict[str, type[Fault]]:
    found = {}
    for entry in pkgutil.iter_modules(__path__):
        for name, value in vars(importlib.import_module(f"{__name__}.{entry.name}")).items():
            if isinstance(value, type) and issubclass(value, Fault) and value is not Fault:
                found[name] = value
    return {name: fault for name, fault in found.items() if not name.startswith("_")}


BUILT_IN = _discover()
globals().update(BUILT_IN)
