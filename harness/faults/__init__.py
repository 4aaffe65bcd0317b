"""The faults that any system can suffer. A class in any module here is known to plans and soaks."""

from harness.faults.fault import Fault as Fault
from harness.faults.fault import discover
from harness.faults.scene import Scene as Scene

ANY_SYSTEMS = discover(__name__, __path__)
