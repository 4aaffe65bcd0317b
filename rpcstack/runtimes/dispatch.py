"""Answering a session's packets from a table of Python functions, with no I/O."""

import itertools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from rpcstack.protocol import packets
from rpcstack.protocol.packets import Call, Free, GetGlobal, Init, Packet, Raised, Return
from rpcstack.protocol.values import Handle, Type, Value


class CallServer:
    """Answers a session's packets by calling Python functions."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        """`functions` are served under `tvm.rpc.server.`, beside those that every server has."""
        served = {**functions, "ModuleGetFunction": _module_function}
        self._functions = {f"tvm.rpc.server.{name}": served[name] for name in served}
        self._addresses = itertools.count(1)
        self.objects: dict[int, Any] = {}

    def answer(self, request: Packet) -> bytes:
        """An error in the client's code is its answer; the session goes on."""
        try:
            return packets.encode(self._reply(request))
        except Exception as error:
            return packets.encode(Raised(f"{type(error).__name__}: {error}"))

    def _reply(self, request: Packet) -> Return:
        match request:
            case Init(packets.VERSION, ()):
                return Return()
            case Init(packets.VERSION):
                raise NotImplementedError("multi-hop sessions need the tvm runtime")
            case Init(version):
                raise ValueError(f"this server speaks protocol {packets.VERSION}, not {version}")
            case GetGlobal(name):
                function = self._functions.get(name)
                return Return((Handle(Type.POINTER, self._keep(function) if function else 0),))
            case Call(address, arguments):
                result = self._find(address)(*map(self._resolve, arguments))
                return packets.wrap_result(self._export(result))
            case Free(address):
                self.objects.pop(address, None)
                return Return()
        raise ValueError(f"a client cannot send {type(request).__name__}")

    def _keep(self, thing: object) -> int:
        address = next(self._addresses)
        self.objects[address] = thing
        return address

    def _find(self, address: int) -> Any:
        if address not in self.objects:
            raise LookupError(f"this session has no handle {address}")
        return self.objects[address]

    def _resolve(self, value: Value) -> Any:
        return self._find(value.address) if isinstance(value, Handle) else value

    def _export(self, result: Any) -> Any:
        if isinstance(result, ModuleType):
            return Handle(Type.MODULE, self._keep(result))
        return Handle(Type.FUNCTION, self._keep(result)) if callable(result) else result


def _module_function(module: ModuleType, name: str, _search_imports: bool = True) -> object:
    function = getattr(module, name, None)
    return function if callable(function) else None
