"""A MetaSchedule runner under our retry policy. Import RPCRunner from here instead of TVM."""

import math
import os
import statistics
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import trio

from rpcstack.tvm_release import problem_with_tuning

if problem := problem_with_tuning():  # Before TVM's imports fail in their own words.
    raise ImportError(problem)

import tvm_ffi
from tvm.ir.utils import derived_object
from tvm.s_tir.meta_schedule import runner as stock

from rpcstack.client import Devices, NoDevice, OldServer, Patience, Session
from rpcstack.client.bridge import BridgeableDevices
from rpcstack.host.linux import LinuxHost
from rpcstack.protocol.address import Address
from rpcstack.tasks import together
from rpcstack.tuner.building import failed_build
from rpcstack.tuner.dispatcher import Dispatcher
from rpcstack.tuner.measurers import Artifact, Hook, Hooks, Measurer
from rpcstack.tuner.retry import Batch, RetryPolicy, Trial

_USUAL_BATCH = 64  # The end of each batch brings a check of each device anyway.

# TVM carries an error through its C++ by name, and makes a RuntimeError of one it does not know.
tvm_ffi.register_error("NoDevice", NoDevice)
tvm_ffi.register_error("OldServer", OldServer)


@derived_object
class RPCRunner(stock.PyRunner):  # type: ignore[misc]
    """MetaSchedule's runner, on this package's tuner.

    Takes the stock runner's arguments, but for `f_create_session`: sessions are its own job.

    If no working device comes for `give_up_s`, tuning stops with NoDevice, and no candidate is
    marked as failed. It stops with OldServer if all the devices run TVM 0.20 or older.
    """

    def __init__(
        self,
        rpc_config: Any = None,
        evaluator_config: Any = None,
        cooldown_sec: float = 0.0,
        alloc_repeat: int = 1,
        f_create_session: None = None,
        f_upload_module: Hook = None,
        f_alloc_argument: Hook = None,
        f_run_evaluator: Hook = None,
        f_cleanup: Hook = None,
        max_workers: int | None = None,
        initializer: Callable[[], None] | None = None,
        *,
        retry: RetryPolicy = RetryPolicy(),
        patience: Patience = Patience(),
        give_up_s: float = math.inf,
    ) -> None:
        super().__init__()
        if f_create_session:
            raise ValueError("leave out f_create_session: this runner opens the sessions itself")
        self.rpc_config = config = stock.RPCConfig._normalized(rpc_config)
        self.evaluator_config = stock.EvaluatorConfig._normalized(evaluator_config)
        self.cooldown_sec = cooldown_sec
        self.alloc_repeat = alloc_repeat
        devices = BridgeableDevices(
            LinuxHost(),
            Address(config.tracker_host, config.tracker_port),
            config.tracker_key,
            limit_s=config.session_timeout_sec or None,
            priority=config.session_priority,
            give_up_s=give_up_s,
            patience=patience,
        )
        hooks = Hooks(f_upload_module, f_alloc_argument, f_run_evaluator, f_cleanup)
        measurers = [Measurer(hooks, initializer, patience) for _ in range(max_workers or 1)]
        self._service = _Service(devices, measurers, retry, cooldown_sec)
        weakref.finalize(self, self._service.stop)
        # A bad hook fails now. With none to try, the script need not wait for a process to start.
        if initializer or any(hooks):
            self._service.wait_until_ready()

    def run(self, runner_inputs: list[Any]) -> list[Any]:
        futures: list[Future[Any]] = [Future() for _ in runner_inputs]
        orders = []
        for index, (one, future) in enumerate(zip(runner_inputs, futures, strict=True)):
            path, args_info = Path(str(one.artifact_path)), (arg.as_json() for arg in one.args_info)
            try:
                artifact = Artifact(path, path.read_bytes(), str(one.device_type), tuple(args_info))
            except OSError as error:
                future.set_result(_result(failed_build(index, error)))
            else:
                orders.append(
                    _Order(index, (artifact, self.evaluator_config, self.alloc_repeat), future)
                )
        self._service.send(orders)
        return [stock.RunnerFuture(one.done, partial(self._await, one)) for one in futures]

    def _await(self, future: Future[Any]) -> Any:
        """A method, so that whoever holds only the futures keeps the runner alive."""
        return future.result()


def _result(trial: Trial[list[float]]) -> Any:
    if trial.outcome == "ok":
        return stock.RunnerResult(trial.value, None)
    doubt = " (unconfirmed: the farm may be at fault)" if trial.unconfirmed else ""
    where = f" on {trial.device}" if trial.device else ""
    return stock.RunnerResult(None, f"RPCRunner: {trial.outcome}{where}{doubt}: {trial.error}")


class _Order(NamedTuple):
    """One candidate to measure, and where its result goes."""

    number: int
    arguments: tuple[Artifact, Any, int]  # For `Measurer.measure`.
    future: Future[Any]


class _Service:
    """One dispatcher for all batches, on a thread of its own, so that it remembers the devices."""

    def __init__(
        self, devices: Devices, measurers: list[Measurer], retry: RetryPolicy, cooldown_s: float
    ) -> None:
        self._devices = devices
        self._measurers = measurers
        self._idle = list(measurers)
        self._retry = retry
        self._cooldown_s = cooldown_s
        self._unanswered: set[Future[Any]] = set()
        self._inbox, self._batches = trio.open_memory_channel[list[_Order]](math.inf)
        self._life = trio.CancelScope()
        self._ready: Future[None] = Future()
        started: Future[trio.lowlevel.TrioToken] = Future()
        # A daemon, so that Ctrl-C ends a script that is waiting for a device.
        threading.Thread(target=trio.run, args=(self._live, started), daemon=True).start()
        self._token = started.result()

    def wait_until_ready(self) -> None:
        """Raise whatever kept the first measurer from starting."""
        self._ready.result()

    def send(self, orders: list[_Order]) -> None:
        self.wait_until_ready()
        self._token.run_sync_soon(self._inbox.send_nowait, orders)

    def stop(self) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._life.cancel)
        for measurer in self._measurers:
            measurer.kill()

    async def _live(self, started: Future[trio.lowlevel.TrioToken]) -> None:
        started.set_result(trio.lowlevel.current_trio_token())
        with self._life, self._devices:
            # One shows whether they can start. The others start while the script builds its batch.
            first, *others = self._measurers
            try:
                await first.start()
            except Exception as error:
                first.kill()
                self._ready.set_exception(error)
                return
            self._ready.set_result(None)
            spare_cores = trio.CapacityLimiter(max(1, len(os.sched_getaffinity(0)) - 1))
            async with together() as nursery:
                for measurer in others:
                    nursery.start_soon(measurer.try_to_start, spare_cores)
            while True:
                try:
                    await self._serve()
                except Exception as error:  # The script may catch it, and send more batches.
                    while self._unanswered:
                        self._unanswered.pop().set_exception(error)

    async def _serve(self) -> None:
        dispatcher = Dispatcher(
            self._devices,
            len(self._measurers),
            self._retry,
            lambda times: statistics.median(times) if times else None,
            cooldown_s=self._cooldown_s,
            least_between_checks=_USUAL_BATCH,
        )
        async with dispatcher.running(), together() as nursery:
            async for orders in self._batches:
                batch = Batch(is_full=True)
                for order in orders:
                    self._unanswered.add(order.future)
                    trial = dispatcher.submit(batch, order.number, partial(self._measure, order))
                    nursery.start_soon(self._answer, dispatcher, trial, order.future)

    async def _measure(self, order: _Order, session: Session) -> list[float]:
        measurer = self._idle.pop()
        try:
            return await measurer.measure(session, *order.arguments)
        finally:
            self._idle.append(measurer)

    async def _answer(
        self,
        dispatcher: Dispatcher,
        trial: Callable[[], Awaitable[Trial[list[float]]]],
        future: Future[Any],
    ) -> None:
        result = _result(await trial())
        self._unanswered.remove(future)
        if not self._unanswered:  # First, because the script may end on this result.
            dispatcher.summarise()
        future.set_result(result)
