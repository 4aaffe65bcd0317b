"""Under the policy `finish`, our server says why it ends a session."""

from collections.abc import Iterator
from dataclasses import replace

from harness.checks import answers
from harness.checks.check import Case, Violation
from harness.history import History
from harness.kernels.library import hang


def _finish_speaks(history: History) -> Iterator[Case]:
    """Unlike some kernels, a plain hang lets the policy run."""
    for job in history.jobs if "launcher" in history.target.capabilities else ():
        if history.devices[job.device].policy == "finish" and job.began.kernel == hang.name:
            ended = job.ended
            if not (ended.told or ended.outcome == "abandoned" or history.is_disturbed(job)):
                text = f"{job}: its client was given no reason: {ended.message}"
                yield Violation(ended.t, job.device, text)


client_told_why = replace(
    answers.client_told_why.also(_finish_speaks),
    advice="Tell the client of the timeout, the exit code or the signal. docs/protocol.md gives "
    "the words.",
)
