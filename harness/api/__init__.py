"""The public names, for scenarios, faults, checks and drivers of your own."""

from harness import controls
from harness.api import events, faults
from harness.checks.check import HELD, Case, Check, Doubt, Violation, check
from harness.drivers.call import KernelCall
from harness.drivers.driver import Driver, Setup
from harness.drivers.errors import JobFailed, JobLost, TimedOut, WorkerEnded
from harness.farm.attempt import Attempt
from harness.farm.farm import UNLIMITED, Farm
from harness.farm.tuning import Tuning
from harness.farm.visit import Visit
from harness.faults import Fault, Scene
from harness.history import History, Job
from harness.history.remarks import Race, Remark
from harness.kernels import FOR_EVER, Kernel, Step
from harness.kernels import library as kernels
from harness.targets.fleet import Device
from harness.targets.link import Impairment
from harness.targets.machines import Profile
from harness.targets.system import System
from harness.tvm.flags import Flags

__all__ = [
    "FOR_EVER",
    "HELD",
    "UNLIMITED",
    "Attempt",
    "Case",
    "Check",
    "Device",
    "Doubt",
    "Driver",
    "Farm",
    "Fault",
    "Flags",
    "History",
    "Impairment",
    "Job",
    "JobFailed",
    "JobLost",
    "Kernel",
    "KernelCall",
    "Profile",
    "Race",
    "Remark",
    "Scene",
    "Setup",
    "Step",
    "System",
    "TimedOut",
    "Tuning",
    "Violation",
    "Visit",
    "WorkerEnded",
    "check",
    "controls",
    "events",
    "faults",
    "kernels",
]
