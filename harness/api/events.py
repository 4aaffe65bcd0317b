"""Every event that a history may hold."""

from harness.history.events import *
from harness.tvm.events import *
