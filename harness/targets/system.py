"""What a driver says of its system."""

from msgspec import Struct

from harness.history.description import QUESTION, Origin
from harness.history.remarks import Race, Remark


class System(Struct, frozen=True, kw_only=True):
    """What the target must start, how it must keep it, and how its report speaks of it."""

    server: tuple[str, ...] = ()  # A target file's own command wins.
    broker: tuple[str, ...] = ()  # Started before the server, and never hurt.
    environment: dict[str, str] = {}  # Its values may use the commands' placeholders.
    has_one_limit: bool = False  # Its server takes it as it starts, so any command needs {limit}.
    takes_whole_seconds: bool = False
    limit_counts_from: Origin = "call"  # A target file's own word wins.
    # It gets a HOME of its own, few of the user's variables, and no host but loopback.
    is_sealed: bool = False
    has_own_network: bool = False  # A namespace with only loopback, which its caller shares.
    limits: dict[str, float] = {}  # Where a target file states none.
    race: Race | None = None
    question: str = QUESTION
    remarks: tuple[Remark, ...] = ()
