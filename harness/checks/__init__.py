"""The checks that judge every scenario of every system."""

from harness.checks.answers import client_told_why
from harness.checks.deadline import deadline_kept, no_false_kill
from harness.checks.death import job_is_dead
from harness.checks.faults import faults_fired
from harness.checks.leaks import nothing_leaks
from harness.checks.ledger import ledger_adds_up
from harness.checks.recovery import service_returns
from harness.checks.trials import once_in_order, work_continues

STANDARD = (
    deadline_kept,
    job_is_dead,
    no_false_kill,
    client_told_why,
    service_returns,
    work_continues,
    once_in_order,
    nothing_leaks,
    ledger_adds_up,
    faults_fired,
)
