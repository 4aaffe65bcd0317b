"""How a shipped scenario says what it tries and what it needs."""

from collections.abc import Iterable

import pytest

from harness.guarantees import REASON_GIVEN
from harness.kernels import Kernel

tries = pytest.mark.rpc_guarantee
needs = pytest.mark.rpc_needs


def each_kernel(kernels: Iterable[Kernel]) -> pytest.MarkDecorator:
    """Each tries its own guarantees. One that only raises an error has none."""

    def marks(kernel: Kernel) -> list[pytest.MarkDecorator]:
        own = [tries(*kernel.guarantees or [REASON_GIVEN])]
        return (
            own
            + [needs("sessions")] * kernel.needs_work_folder
            + [needs("calls")] * kernel.needs_calls
        )

    cases = [pytest.param(kernel, id=kernel.name, marks=marks(kernel)) for kernel in kernels]
    return pytest.mark.parametrize("kernel", cases)


def each_policy(*policies: str) -> pytest.MarkDecorator:
    cases = [pytest.param(policy, marks=needs(policy=policy)) for policy in policies]
    return pytest.mark.parametrize("policy", cases)
