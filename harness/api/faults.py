"""Every built-in fault."""

from harness.faults.device import *
from harness.faults.host import *
from harness.faults.network import *
from harness.tvm.faults.clients import *
from harness.tvm.faults.intruders import *
from harness.tvm.faults.peers import *
from harness.tvm.faults.server import *
from harness.tvm.faults.sickness import *
from harness.tvm.faults.stubs import *
from harness.tvm.faults.tracker import *
from harness.tvm.simulation.board_faults import *
