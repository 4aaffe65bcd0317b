"""What the harness observes only on a farm."""

from harness.history.events import Event


class Granted(Event, frozen=True):
    """The tracker has granted a device to a client."""

    device: str
    match_key: str
    address: str = ""


class Queued(Event, frozen=True):
    """The tracker has counted a client's request as pending."""

    client: int
    priority: float


class Dequeued(Event, frozen=True):
    """That client has been granted a device, or has left."""

    client: int
    was_granted: bool


class QueueSeen(Event, frozen=True):
    """The tracker's figures for one key have changed."""

    key: str
    total: int
    free: int
    pending: int


class QueueAwaited(Event, frozen=True):
    """The harness has waited for the tracker to show some figures.

    Each is total, free and pending. None is any figure, or a tracker that did not answer.
    """

    key: str
    expected: tuple[int | None, int | None, int | None]
    seen: tuple[int, int, int] | None
    waited_s: float

    @property
    def is_met(self) -> bool:
        return self.seen is not None and all(
            wanted in (None, got) for wanted, got in zip(self.expected, self.seen, strict=True)
        )


class OldKeyTried(Event, frozen=True):
    """The harness has presented a match key that was already used."""

    device: str
    refused: bool | None  # None: the server did not answer.


class Intruded(Event, frozen=True):
    """The harness has played a peer that must be turned away."""

    subject: str
    attempt: str
    was_refused: bool


class FileChanged(Event, frozen=True):
    """A client has asked a server to write, or to remove, a file outside its work folder."""

    device: str
    path: str  # With no link or `..` left in it.
    took_effect: bool  # As seen after a later session.


class WorkerInspected(Event, frozen=True):
    """The process of a running job has been looked at."""

    device: str
    is_forked: bool  # From its server, and so with the same command line.
    libraries: tuple[str, ...]
