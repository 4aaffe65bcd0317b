"""The kernels' interpreters agree, under each of TVM's calling conventions."""

import ctypes

import pytest

from harness.api import Kernel, Step
from harness.kernels import interpreter, right_answer
from harness.tvm.artifacts import native_artifact
from tests import old_server
from tests.simulated import simulated

PROGRAM = Kernel("one tile", (Step("compute"),)).program(1)


class Any(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int32), ("padding", ctypes.c_int32), ("text", ctypes.c_char_p))


@pytest.fixture
def library(tmp_path):
    (path := tmp_path / "kernel.so").write_bytes(native_artifact(("cc",)).data)
    return path


def test_compute_without_an_amount_in_python():
    assert interpreter.run("/dev/null", 1, 5, PROGRAM).startswith(f"{right_answer(5)} ")


@simulated
async def test_compute_without_an_amount_in_simulation(farm):
    await farm.add_device()
    assert (await farm.attempt(Kernel("one tile", (Step("compute"),)))).outcome == "ok"


@pytest.mark.parametrize("symbol", ["__tvm_ffi_run", "run"], ids=["today", "0.21"])
def test_typed_values(library, symbol):
    values = (8, b"/dev/null"), (1, 1), (1, 5), (8, PROGRAM.encode())
    arguments, result = (Any * 4)(*(Any(kind, 0, value) for kind, value in values)), Any()

    assert getattr(ctypes.CDLL(library), symbol)(None, arguments, 4, ctypes.byref(result)) == 0
    assert (result.type, int(result.text.split()[0])) == (8, right_answer(5))


def test_separate_arrays(library, tmp_path):
    module, reply = old_server.load_module(library), tmp_path / "reply"
    module.old_run("/dev/null", 1, 5, PROGRAM, str(reply))
    assert int(reply.read_text().split()[0]) == right_answer(5)

    module.old_place(str(reply))
    assert reply.read_text() == interpreter.place()
    with pytest.raises(RuntimeError, match="fails on purpose"):
        module.old_run("/dev/null", 1, 5, "fail 0", str(reply))
