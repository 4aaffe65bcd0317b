"""The flags of `rpcstack server` and `tracker` that a scenario may set."""

from typing import Literal

from msgspec import Struct, structs

Route = Literal["tracker", "direct", "proxy"]  # How clients reach a server.


class Flags(Struct, frozen=True, omit_defaults=True):
    """Each is named as on the command line. One that is not set stays as the target has it."""

    max_session: float | None = None
    grace: float | None = None
    relaunch_delay: float | None = None
    heartbeat: float | None = None
    start_timeout: float | None = None
    allow: tuple[str, ...] = ()
    custom_addr: str | None = None
    keep_dir: str | None = None
    load_library: str | None = None
    no_fork: bool = False
    silent: bool = False

    def __bool__(self) -> bool:
        return self != Flags()

    @property
    def are_only_times(self) -> bool:
        """The rest mean nothing in a simulation."""
        times = ("max_session", "grace", "relaunch_delay", "heartbeat", "start_timeout")
        return not structs.replace(self, **dict.fromkeys(times))

    def words(self) -> list[str]:
        words = []
        for name, value in structs.asdict(self).items():
            flag = "--" + name.replace("_", "-")
            for one in filter(None, value if isinstance(value, tuple) else [value]):
                words.append(flag if one is True else f"{flag}={one}")
        return words
