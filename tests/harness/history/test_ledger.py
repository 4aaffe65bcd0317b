import pytest

from harness.history import History
from harness.history.events import ProcessChanged, ProcessSampled, Usage
from harness.history.ledger import draw_up
from harness.tvm.simulation.target import Simulation


def ledger(*steps):
    events = [
        ProcessSampled(t, "m", 7, step)
        if isinstance(step, Usage)
        else ProcessChanged(t, "m", "server", 7, step)
        for t, step in enumerate(steps)
    ]
    return draw_up(History(Simulation().description, events))


def test_a_life():
    samples = Usage(1, 50, 9, 2), Usage(collections=4), Usage(2, 40, 3, 2)
    drawn = ledger("starting", "initializing", "running", *samples, "killed")
    (account,) = drawn.accounts

    assert not drawn.refusals
    assert (account.began_at, account.running_at, account.ended_at) == (0, 2, 6)
    assert (account.peak_resident_bytes, account.peak_swap_bytes) == (50, 9)
    assert account.usage == Usage(2, 0, 0, 2, 0, 4)  # The dead hold nothing.


@pytest.mark.parametrize(
    ("steps", "refusal"),
    [
        (["running", "initializing"], "from running to initializing"),
        (["running", "stopped", "failed"], "from stopped to failed"),
        (["running", "initialization timeout"], "after it ran"),
        (["running", Usage(cpu_s=2), Usage(cpu_s=1)], "cpu_s of server 7 fell from 2 to 1"),
    ],
)
def test_what_cannot_be_true_is_refused(steps, refusal):
    assert refusal in ledger(*steps).refusals[0][1]


def test_a_reused_pid_is_a_new_process():
    assert [one.state for one in ledger("running", "killed", "starting").accounts] == [
        "killed",
        "starting",
    ]
