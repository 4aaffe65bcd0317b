"""How each device fared: the rows of the table in a soak's report, and in a real night's."""

from collections import Counter

from msgspec import Struct

from harness.history import History
from harness.results.measures import FAILED, merged_lengths, outages_of


class DeviceAccount(Struct, frozen=True):
    """One device's night."""

    name: str
    key: str
    sessions: int
    failures: dict[str, int]  # By kind.
    lost_s: float  # Out of service, or in a session that failed.
    longest_outage_s: float
    longest_session_s: float
    note: str = ""

    @property
    def has_trouble(self) -> bool:
        return bool(self.failures or self.lost_s)


def worst_first(accounts: list[DeviceAccount]) -> list[DeviceAccount]:
    return sorted(accounts, key=lambda one: (-one.lost_s, -sum(one.failures.values()), one.name))


def account_for_devices(history: History) -> list[DeviceAccount]:
    failures = {device: Counter[str]() for device in history.devices}
    losses = {
        device: [(one.began, one.back) for one in outages]
        for device, outages in outages_of(history).items()
    }
    longest_outages = {
        device: max(merged_lengths(spans), default=0) for device, spans in losses.items()
    }
    longest_sessions = dict.fromkeys(history.devices, 0.0)
    for job in history.jobs:
        longest_sessions[job.device] = max(
            longest_sessions[job.device], job.closed_at - job.session.t
        )
        if job.ended.outcome in FAILED:
            failures[job.device][job.ended.outcome] += 1
            losses[job.device].append((job.session.t, job.ended.t))
    for device in history.devices:
        for fault in history.disturbances(device):
            if fault.evidence:
                failures[device][fault.began.name.partition(" (")[0]] += 1
    return worst_first(
        [
            DeviceAccount(
                device,
                added.key if "tracker" in history.target.capabilities else "",
                len(history.sessions[device]),
                dict(failures[device].most_common()),
                round(sum(merged_lengths(losses[device])), 3),
                round(longest_outages[device], 3),
                round(longest_sessions[device], 3),
            )
            for device, added in history.devices.items()
        ]
    )
