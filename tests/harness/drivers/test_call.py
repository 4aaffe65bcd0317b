import os

import pytest

from harness.api import JobFailed, KernelCall, kernels
from harness.drivers.call import Measurement


def test_a_reply_that_is_cut_short_is_no_result():
    kernel = kernels.megabyte
    reply = KernelCall(os.devnull, 1, 7, kernel.program(1))()

    assert Measurement.from_reply(reply, kernel.padding).answer == kernel.answer(7)
    with pytest.raises(JobFailed, match="cut short, to 1,048,575 of 1,048,576 bytes"):
        Measurement.from_reply(reply[:-1], kernel.padding)
