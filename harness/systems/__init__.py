"""Well-known systems. Each folder has a driver, its advice, targets and known violations."""

from typing import Annotated

import msgspec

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

Count = Annotated[int, msgspec.Meta(ge=1, le=64)]  # Of workers or threads.
Retries = Annotated[int, msgspec.Meta(ge=0, le=100)]


def python_module(name: str) -> tuple[str, ...]:
    """Like `-m`, for a server that looks first in its folder, which may have another `harness`."""
    program = f"import harness, runpy; runpy.run_module('{name}', None, '__main__', True)"
    return "{python}", "-P", "-c", program
