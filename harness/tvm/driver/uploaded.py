"""The kernels' interpreter on a device, called in the way that its server's release wants."""

from collections.abc import Callable

from harness.tvm.artifacts import Artifact
from rpcstack.client import Session
from rpcstack.protocol.values import Handle

_REPLY_FILE = "reply"


class UploadedInterpreter:
    """The interpreter's functions in one session. See kernels/exports.h."""

    def __init__(self, session: Session, artifact: Artifact) -> None:
        self._session = session
        self._artifact = artifact
        self._has_uploaded = False
        self._functions: dict[str, Handle] = {}

    async def load(self, name: str = "run") -> Handle:
        if not self._has_uploaded:  # Writing over a loaded library would corrupt it.
            self._has_uploaded = True
            await self._session.upload(*self._artifact)
        if name not in self._functions:
            symbol = f"old_{name}" if self._session.is_old else name
            self._functions[name] = await self._session.load_function(self._artifact.name, symbol)
        return self._functions[name]

    async def call(
        self, name: str, *arguments: str | int, before_reply: Callable[[], None] = lambda: None
    ) -> str:
        """`before_reply` is called before the request that the function's reply will answer."""
        session, function = self._session, await self.load(name)
        if not session.is_old:
            before_reply()
            return str(await session.call(function, *arguments))
        path = await session.call("tvm.rpc.server.workpath", _REPLY_FILE)
        download = await session.find_global("tvm.rpc.server.download")
        await session.call(function, *arguments, path)
        before_reply()
        reply = await session.call(download, _REPLY_FILE)
        return reply.decode(errors="replace") if isinstance(reply, bytes) else str(reply)
