"""Policies of a farm's server that exist to be caught, entering as a user's own would.

It lies outside `tvm/`, since users' commands and replay files name it.
"""

import os
import time
from pathlib import Path
from typing import Literal

from rpcstack.server import KillWorker, Policy, Session

FINISH_WITHOUT_KILL = f"{__name__}:FinishWithoutKill"
NO_WATCHDOG = f"{__name__}:NoWatchdog"
LEAVES_IT_TO_THE_LAUNCHER = f"{__name__}:LeavesItToTheLauncher"
FRAGILE = f"{__name__}:Fragile"
SABOTAGE_FILE_VARIABLE = "RPCHARNESS_SABOTAGE"
Sabotage = Literal["crash", "hang"]


class FinishWithoutKill(Policy):
    """`finish`, but for its last step. The counter resets, and the job runs on."""

    isolated = False
    backstop = False

    async def terminate(self, session: Session) -> None:
        await session.tell_client()
        await session.leave_tracker()
        await session.clean_up()
        session.restart_serving_loop()


class NoWatchdog(Policy):
    """Lets an overdue job run on, with no backstop."""

    backstop = False

    async def terminate(self, session: Session) -> None:
        pass


class LeavesItToTheLauncher(NoWatchdog):
    """Lets an overdue job run on, but the launcher's backstop makes it sound."""

    isolated = False
    backstop = True


class Fragile(KillWorker):
    """A sound policy, whose server crashes or hangs as it starts while a file says so."""

    def __init__(self) -> None:
        if path := os.environ.get(SABOTAGE_FILE_VARIABLE):
            how = Path(path).read_text()
            if how == "crash":
                os.abort()
            if how == "hang":
                time.sleep(600)
