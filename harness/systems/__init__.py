"""Well-known systems. Each folder has a driver, its advice, targets and known violations."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import msgspec

from harness.drivers.errors import TimedOut

DRIVERS = {
    "process-pool": f"{__name__}.process_pool.driver:ProcessPoolDriver",
    "subprocess": f"{__name__}.subprocess_run.driver:SubprocessDriver",
    # Each of these needs the extra of its name.
    "grpc": f"{__name__}.grpc.driver:GrpcDriver",
    "gunicorn": f"{__name__}.gunicorn.driver:GunicornDriver",
    "celery": f"{__name__}.celery.driver:CeleryDriver",
    "ray": f"{__name__}.ray.driver:RayDriver",
}
PACKAGES = ("grpcio", "gunicorn", "celery", "ray")

_THREADS = ThreadPoolExecutor(64)  # Each is started when it is first needed.

Count = Annotated[int, msgspec.Meta(ge=1, le=64)]  # Of workers or threads.
Retries = Annotated[int, msgspec.Meta(ge=0, le=100)]


def python_module(name: str) -> tuple[str, ...]:
    """Like `-m`, for a server that looks first in its folder, which may have another `harness`."""
    program = f"import harness, runpy; runpy.run_module('{name}', None, '__main__', True)"
    return "{python}", "-P", "-c", program


def within(limit_s: float, give_up_s: float | None, call: Callable[[], str]) -> str:
    """A deadline over a whole call, for a client that has none. The call itself is left to end."""
    if not give_up_s:
        return call()
    try:
        return _THREADS.submit(call).result(limit_s + give_up_s)
    except TimeoutError:
        raise TimedOut("the client gave up", code="its own deadline") from None
