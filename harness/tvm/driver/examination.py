"""What can be learned of one device without harming it."""

from contextlib import suppress
from typing import NamedTuple

from harness.drivers.call import Measurement
from harness.drivers.errors import JobFailed
from harness.errors import WrongUse, gist
from harness.kernels.library import good
from harness.tvm.artifacts import Artifact, native_artifact, python_artifact, unlinked_artifact
from harness.tvm.driver.uploaded import UploadedInterpreter
from rpcstack.client import RemoteError, Session, UploadFailed

_SEED = 7
_TIMER = "runtime.RPCTimeEvaluator"  # Every runtime of TVM's has it.
_RANDOM_FILL = "tvm.contrib.random.random_fill"


class Examination(NamedTuple):
    """What one session showed."""

    artifact: Artifact | WrongUse  # The interpreter that ran there, or why none could.
    wrong_answer: str | None = None
    lacks: list[str] | None = None  # Of what MetaSchedule calls. None: it is no TVM runtime.
    link_error: str | None = None


async def examine(
    compiler: tuple[str, ...], must_link: bool, beat_path: str, session: Session
) -> Examination:
    """Run a good kernel, and look for what MetaSchedule needs. Raises RpcError."""
    is_native = await _has(session, _TIMER)
    artifact = native_artifact(compiler) if is_native else python_artifact()
    try:
        reply = await _run_a_good_kernel(session, artifact, beat_path)
    except WrongUse as error:
        return Examination(error)
    found = Examination(artifact, None if _is_right(reply) else reply[:80])
    if not is_native:
        return found
    # The tuners of an old server's own release may use the plain one.
    fill = _RANDOM_FILL if session.is_old else f"{_RANDOM_FILL}_for_measure"
    lacks = [name for name in (fill, "tvm.rpc.server.remove") if not await _has(session, name)]
    link_error = await _try_to_link(session, unlinked_artifact(compiler)) if must_link else None
    return found._replace(lacks=lacks, link_error=link_error)


def _is_right(reply: str) -> bool:
    with suppress(JobFailed):
        return Measurement.from_reply(reply).answer == good.answer(_SEED)
    return False


async def _try_to_link(session: Session, archive: Artifact) -> str | None:
    await session.upload(*archive)
    try:
        await session.call("tvm.rpc.server.load_module", archive.name)
    except RemoteError as error:
        return gist(str(error))
    return None


async def _run_a_good_kernel(session: Session, artifact: Artifact, beat_path: str) -> str:
    interpreter, where = UploadedInterpreter(session, artifact), session.grant.address
    try:
        await interpreter.load()
    except UploadFailed:
        raise
    except RemoteError as error:
        raise WrongUse(
            f"the device at {where} cannot load {artifact.name}; name a cross-compiler with --cc, "
            f"and see that its work folder is not mounted noexec ({gist(str(error))})"
        ) from None
    reply = await interpreter.call("run", "/dev/null", 0, _SEED, good.program(0))
    if beat_path != "/dev/null":
        try:
            await interpreter.call("run", beat_path, 0, 0, "")
        except RemoteError:
            folder = beat_path.rpartition("/")[0]
            raise WrongUse(
                f"the device at {where} cannot write in {folder}; name another with --beat-folder"
            ) from None
        await interpreter.call("erase", beat_path)
    return reply


async def _has(session: Session, function: str) -> bool:
    with suppress(RemoteError):
        return bool(await session.find_global(function))
    return False
