"""The local processes in which TVM's own code measures, each through a bridge to our session."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil
import trio
from tvm import rpc
from tvm.s_tir.meta_schedule.runner import RPCConfig, rpc_runner
from tvm.s_tir.meta_schedule.utils import get_global_func_with_default_on_worker
from tvm.support.popen_pool import PopenWorker

from rpcstack.client import Patience, RemoteError, RpcError, Session
from rpcstack.client.bridge import bridge
from rpcstack.descendants import list_descendants
from rpcstack.host.linux import LinuxHost
from rpcstack.protocol.tracker import Grant

Hook = Callable[..., Any] | str | None

_START_S = 300  # Importing TVM takes seconds, and far longer on a machine that is busy building.


class Hooks(NamedTuple):
    """The stock runner's functions, in the order in which it calls them."""

    upload_module: Hook
    alloc_argument: Hook
    run_evaluator: Hook
    cleanup: Hook


class Artifact(NamedTuple):
    """A built candidate, in memory: MetaSchedule deletes its file while it may be a reference."""

    path: Path
    data: bytes
    device_type: str
    args_info: tuple[Any, ...]


class MeasurerLost(RpcError):
    """A local measuring process hung or died, which is not held against the candidate."""


class Measurer:
    """One process, replaced whenever it hangs or dies."""

    def __init__(
        self, hooks: Hooks, initializer: Callable[[], None] | None, patience: Patience
    ) -> None:
        self._hooks = hooks
        self._initializer = initializer
        self._patience = patience
        self._worker: Any = None

    async def start(self) -> None:
        """Outside any session: importing TVM must not eat into a limit."""
        worker = PopenWorker()
        worker._start()  # Now, so that there is a process to kill if it hangs.
        self._process, self._worker = psutil.Process(worker._proc.pid), worker
        with trio.move_on_after(_START_S):
            await self._call(_prepare, self._hooks, self._initializer)
            return
        raise RuntimeError(f"a measuring process did not start within {_START_S} s")

    async def try_to_start(self, cores: trio.CapacityLimiter) -> None:
        """If that fails, its next job will find out, and start it again."""
        try:
            async with cores:
                await self.start()
        except Exception:
            self.kill()

    def kill(self) -> None:
        if self._worker:
            self._worker = None
            if self._process.is_running():
                for process in [*list_descendants(self._process.pid), self._process]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()

    async def measure(
        self, session: Session, artifact: Artifact, evaluator_config: Any, alloc_repeat: int
    ) -> list[float]:
        if not self._hooks.upload_module:  # Here, a full disk can be told from a bad candidate.
            await session.upload(artifact.path.name, artifact.data)
        limit_s = session.limit_s or self._patience.unlimited_s
        # Later than the session's own deadline, so that a silent device is not put down to us.
        deadline = session.opened_at + limit_s + 1.5 * self._patience.grace_s
        try:
            with trio.move_on_at(deadline):
                async with bridge(LinuxHost(), session) as grant:
                    arguments = self._hooks, grant, artifact, evaluator_config, alloc_repeat
                    outcome = await self._call(_measure, *arguments)
                if isinstance(outcome, str):
                    raise RemoteError(outcome)
                return [float(seconds) for seconds in outcome]
            raise MeasurerLost("the local measuring process hung, and was replaced")
        except RpcError:
            if not self._worker:
                session.close()
                with suppress(MeasurerLost):  # Its next job will find that out, and try again.
                    await self.start()
            raise

    async def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        if not (worker := self._worker):
            raise MeasurerLost("the local measuring process died as it started")
        returned, token = trio.Event(), trio.lowlevel.current_trio_token()

        def call() -> Any:
            try:
                worker.send(function, arguments)
                return worker.recv()
            finally:
                with suppress(trio.RunFinishedError):
                    token.run_sync_soon(returned.set)

        try:
            return await trio.to_thread.run_sync(call, abandon_on_cancel=True)
        except ChildProcessError:
            self.kill()
            raise MeasurerLost("the local measuring process died, and was replaced") from None
        except trio.Cancelled:
            # When its session fails, a sound process sees the bridge close, and returns.
            with trio.move_on_after(self._patience.grace_s / 2, shield=True):
                await returned.wait()
            if not returned.is_set() or not worker.is_alive():
                self.kill()
            raise


# These run in the measuring process.


def _prepare(hooks: Hooks, initializer: Callable[[], None] | None) -> None:
    if initializer:
        initializer()
    for hook in hooks:  # A misspelt name fails now.
        get_global_func_with_default_on_worker(hook, None)


def _measure(
    hooks: Hooks, grant: Grant, artifact: Artifact, evaluator_config: Any, alloc_repeat: int
) -> list[float] | str:
    """The times, or the text of the error."""

    def run(path: Path) -> list[float]:
        times = rpc_runner._worker_func(
            lambda _: rpc.connect(*grant),
            hooks.upload_module or (lambda session, _, name: session.load_module(name)),
            *hooks[1:],
            RPCConfig(*grant),
            evaluator_config,
            alloc_repeat,
            str(path),
            artifact.device_type,
            artifact.args_info,
        )
        return [float(seconds) for seconds in times]

    try:
        if not hooks.upload_module or artifact.path.exists():
            return run(artifact.path)
        with TemporaryDirectory() as folder:
            (copy := Path(folder, artifact.path.name)).write_bytes(artifact.data)
            return run(copy)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
