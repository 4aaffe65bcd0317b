"""A server does what the flags that a scenario gave it say."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePath

from harness.checks.check import HELD, Case, Violation, check
from harness.history import History
from harness.history.events import DeviceAdded, Logged
from harness.history.ledger import Account, draw_up
from harness.tvm.description import FLAGS_OBEYED
from harness.tvm.events import FileChanged, Granted, WorkerInspected

_LONGEST_BACKOFF = 12  # In relaunch delays.

# When it was seen, whether it was right, and the words for it if not.
Observation = tuple[float, bool, str]


@check(
    "flags are obeyed",
    guarantee=FLAGS_OBEYED,
    needs="flags",
    advice="Compare what the server did with what `rpcstack server --help` says of that flag.",
)
def flags_are_obeyed(history: History) -> Iterator[Case]:
    for device in history.devices.values():
        for observe in _files, _address, _workers, _log, _backstop, _starts, _relaunches:
            for t, is_right, text in observe(history, device):
                yield HELD if is_right else Violation(t, device.device, text)


def _files(history: History, device: DeviceAdded) -> Iterator[Observation]:
    keep_dir = device.flags.keep_dir
    for change in history.of(FileChanged):
        if change.device == device.device:
            may = keep_dir is not None and PurePath(change.path).is_relative_to(keep_dir)
            text = f"a client could {'not ' * may}change {change.path}, with --keep-dir {keep_dir}"
            yield change.t, change.took_effect == may, text


def _address(history: History, device: DeviceAdded) -> Iterator[Observation]:
    if wanted := device.flags.custom_addr:
        for grant in history.of(Granted):
            if grant.device == device.device:
                text = f"it was granted at {grant.address}, with --custom-addr {wanted}"
                yield grant.t, grant.address.startswith(f"{wanted}:"), text


def _workers(history: History, device: DeviceAdded) -> Iterator[Observation]:
    for worker in history.of(WorkerInspected):
        if worker.device == device.device:
            text = (
                f"its worker was {'forked, with' if worker.is_forked else 'new, without'} --no-fork"
            )
            yield worker.t, worker.is_forked != device.flags.no_fork, text
            for library in filter(None, (device.flags.load_library or "").split(":")):
                yield worker.t, library in worker.libraries, f"its worker had not loaded {library}"


def _log(history: History, device: DeviceAdded) -> Iterator[Observation]:
    for line in history.of(Logged) if device.flags.silent else ():
        if line.source == device.device and line.tag:
            yield line.t, line.entry.is_trouble, f"with --silent it logged: {line.entry}"


def _backstop(history: History, device: DeviceAdded) -> Iterator[Observation]:
    if grace_s := device.flags.grace:
        for job in history.jobs:
            if job.device == device.device and job.is_overdue and not history.is_disturbed(job):
                late_s = job.ended.t - job.deadline
                text = f"{job} ended {late_s:.1f} s after its limit, with --grace {grace_s:g}"
                yield job.ended.t, late_s <= grace_s + history.limits.slack_s, text


def _starts(history: History, device: DeviceAdded) -> Iterator[Observation]:
    """The launcher gives a server that is overdue its grace too."""
    flags, slack_s = device.flags, history.limits.slack_s
    if flags.start_timeout and flags.grace:
        for server in _servers(history, device):
            if server.running_at is None and server.state != "failed initialization":
                ended_at = server.ended_at or history.end
                took_s = ended_at - server.began_at
                is_early = server.state != "killed" and took_s < flags.start_timeout - slack_s
                is_late = took_s > flags.start_timeout + flags.grace + slack_s
                text = f"a server got {took_s:.1f} s, with --start-timeout {flags.start_timeout:g}"
                yield ended_at, not (is_early and server.ended_at) and not is_late, text


def _relaunches(history: History, device: DeviceAdded) -> Iterator[Observation]:
    """The pause doubles for as long as servers end without having served."""
    if not (delay_s := device.flags.relaunch_delay):
        return
    failures = 0
    for before, after in pairwise(_servers(history, device)):
        ended_at = before.ended_at or after.began_at
        if before.status is None:  # The whole machine was halted, and its launcher with it.
            failures = 0
            continue
        sessions = history.sessions[device.device]
        has_served = any(before.began_at <= session.t <= ended_at for session in sessions)
        has_lasted = ended_at - (before.running_at or ended_at) > _LONGEST_BACKOFF * delay_s
        failures = 0 if has_served or has_lasted else failures + 1
        due_s = delay_s * min(2 ** max(0, failures - 1), _LONGEST_BACKOFF)
        took_s = after.began_at - ended_at
        text = (
            f"after {failures} failure(s) in a row its server was started again in {took_s:.1f} s, "
            f"not {due_s:.1f} s"
        )
        yield after.began_at, abs(took_s - due_s) <= history.limits.slack_s, text


def _servers(history: History, device: DeviceAdded) -> list[Account]:
    accounts = draw_up(history).accounts
    return [one for one in accounts if one.machine == device.device and one.role == "server"]
