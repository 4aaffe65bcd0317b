"""Pauses that grow while a server keeps failing."""

LONGEST_BACKOFF = 12  # In relaunch delays: a minute, by default.


def longer_backoff(backoff: int) -> int:
    return min(max(1, 2 * backoff), LONGEST_BACKOFF)
