"""The faults of a farm. A class in any module here is known to plans and soaks."""

from harness.faults import ANY_SYSTEMS
from harness.faults.fault import discover

FAULTS = (*ANY_SYSTEMS, *discover(__name__, __path__))
