"""Termination policies: what the watchdog does about a session that must end."""

import pkgutil
from abc import ABC, abstractmethod

from rpcstack.host import CannotStart
from rpcstack.server.session import Session


class Policy(ABC):
    """How the watchdog ends a session.

    Subclass it, and name the class with `--on-timeout module:Class`.
    """

    # Whether jobs run in a worker process. Otherwise they run on a thread of the server.
    isolated = True
    # Whether the launcher kills a server whose job outlives the deadline by more than the grace.
    backstop = True

    @abstractmethod
    async def terminate(self, session: Session) -> None:
        """End the job. No other session starts until it has ended."""


class KillWorker(Policy):
    """Kills the job's worker, and keeps the server."""

    async def terminate(self, session: Session) -> None:
        await session.kill_job()


class Exit(Policy):
    """Exits the server's process at once, through its exit hooks."""

    isolated = False

    async def terminate(self, session: Session) -> None:
        await session.exit()


class Finish(Policy):
    """Takes its leave of the client and the tracker, and then ends the server's process."""

    isolated = False

    async def terminate(self, session: Session) -> None:
        await session.tell_client()
        await session.leave_tracker()
        await session.clean_up()
        # The steps above are courtesy. Only this one ends the job.
        await session.end_process()


BUILT_IN: dict[str, type[Policy]] = {"kill-worker": KillWorker, "exit": Exit, "finish": Finish}


def find_policy(name: str) -> type[Policy]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if ":" not in name:
        raise CannotStart(f"the policy {name!r} is not {', '.join(BUILT_IN)} or module:Class")
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:
        raise CannotStart(f"cannot load the policy {name}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Policy)) or found.__abstractmethods__:
        raise CannotStart(f"the policy {name} must subclass Policy and define terminate")
    return found
