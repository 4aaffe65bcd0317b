"""Finding out what a running farm has, before anything is done to it."""

import math
from contextlib import closing, suppress

from harness.errors import WrongUse
from harness.kernels.artifacts import Artifact, native_artifact, python_artifact
from harness.kernels.beats import fresh_prefix
from rpcstack.client import RemoteError, RpcError, Session, TrackerClient
from rpcstack.host.linux import LinuxHost
from rpcstack.protocol.address import Address
from rpcstack.protocol.values import Handle


async def count_devices(address: Address, key: str) -> int:
    """Only looks."""
    try:
        with closing(await TrackerClient.connect(LinuxHost(), address)) as tracker:
            summary = await tracker.summary()
    except RpcError as error:
        raise WrongUse(str(error)) from None
    if not (total := summary.queue(key).total):
        known = sorted(other for other in summary.queue_info if summary.queue(other).total)
        raise WrongUse(
            f"the tracker at {address} has no device under the key {key!r}; "
            f"it has {', '.join(map(repr, known)) or 'none at all'}"
        )
    return total


async def choose_artifact(
    address: Address, key: str, compiler: tuple[str, ...], beat_folder: str, within_s: float
) -> Artifact:
    """Find out, with a harmless kernel, which interpreter the devices load."""
    try:
        with closing(await TrackerClient.connect(LinuxHost(), address)) as tracker:
            grant = await tracker.request(key, wait_s=within_s)
        with await Session.open(LinuxHost(), grant, math.ceil(within_s)) as session:
            artifact, run = await _load_either(session, compiler)
            path = fresh_prefix(beat_folder)
            try:
                await session.call(run, path, 0, 0, "")
            except RemoteError:
                raise WrongUse(
                    f"the device cannot write in {beat_folder}; name another with --beat-folder"
                ) from None
            await session.call(await session.load_function(artifact.name, "erase"), path)
            return artifact
    except RpcError as error:
        raise WrongUse(str(error)) from None


async def _load_either(session: Session, compiler: tuple[str, ...]) -> tuple[Artifact, Handle]:
    await session.upload(*(artifact := python_artifact()))
    with suppress(RemoteError):
        return artifact, await session.load_function(artifact.name, "run")
    await session.upload(*(artifact := native_artifact(compiler)))
    try:
        return artifact, await session.load_function(artifact.name, "run")
    except RemoteError as error:
        raise WrongUse(
            "the device loads neither a Python kernel nor a native one; name a "
            f"cross-compiler with --cc ({str(error).strip().splitlines()[-1]})"
        ) from None
