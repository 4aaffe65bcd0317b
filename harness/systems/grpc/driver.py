"""A grpcio server, with the call's deadline as its limit. As a script, this is the server."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc

from harness.drivers.call import KernelCall
from harness.drivers.driver import Driver, Setup
from harness.drivers.errors import JobFailed, JobLost, TimedOut
from harness.history.remarks import read_remarks
from harness.systems import Count
from harness.targets.system import System

SERVICE, METHOD = "rpcharness.Jobs", "Run"


class GrpcDriver(Driver):
    """Makes one unary call for each job, on one channel."""

    @dataclass
    class Settings:
        """Its [job] table."""

        threads: Count = 4

    @classmethod
    def describe(cls, settings: Settings) -> System:
        return System(
            server=("{python}", "-P", "-m", __name__, "{host}:{port}", str(settings.threads)),
            # Its fork handlers now and then end a job's daemon, which would pass for a clean-up.
            environment={"GRPC_ENABLE_FORK_SUPPORT": "0"},
            is_sealed=True,
            limits={"recover_s": 5},
            question="Safe from a call that hangs or crashes?",
            remarks=read_remarks(__file__),
        )

    def __init__(self, setup: Setup) -> None:
        # The usual pauses grow to minutes, and would be taken for the server's slow return.
        options = [(f"grpc.{which}_reconnect_backoff_ms", 200) for which in ("initial", "max")]
        channel = grpc.insecure_channel(f"{setup.host}:{setup.port}", options)
        self._call = channel.unary_unary(f"/{SERVICE}/{METHOD}", str.encode, bytes.decode)

    def run(self, job: KernelCall, limit_s: float) -> str:
        try:
            return str(self._call(job.to_text(), timeout=limit_s))
        except grpc.RpcError as error:
            code = error.code().name
            message = f"{code}: {error.details()}"
        if code == "DEADLINE_EXCEEDED":
            raise TimedOut(message, code=code)
        if message.startswith("UNKNOWN: Exception calling application"):
            raise JobFailed(message)
        raise JobLost(message, code=code)


def _serve(address: str, threads: str) -> None:
    handler = grpc.unary_unary_rpc_method_handler(
        lambda text, context: KernelCall.from_text(text)(), response_serializer=str.encode
    )
    service = grpc.method_handlers_generic_handler(SERVICE, {METHOD: handler})
    server = grpc.server(ThreadPoolExecutor(int(threads)), [service])
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
