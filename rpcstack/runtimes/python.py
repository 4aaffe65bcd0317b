"""Runs uploaded Python modules, so that a device needs neither TVM nor a compiler."""

import sys
from functools import partial
from types import ModuleType

from rpcstack.protocol import packets
from rpcstack.protocol.framing import ProtocolError
from rpcstack.runtimes import Channel, Runtime
from rpcstack.runtimes.dispatch import CallServer
from rpcstack.runtimes.files import WorkFolder


def load() -> Runtime:
    return serve


def serve(channel: Channel, folder: WorkFolder) -> None:
    calls = CallServer(
        {
            "upload": folder.upload,
            "download": folder.download,
            "remove": folder.remove,
            "listdir": folder.listdir,
            "load_module": partial(_load_module, folder),
        }
    )
    reader = packets.reader()
    try:
        while data := channel.receive(1 << 20):
            reader.feed(data)
            while body := reader.next():
                request = packets.decode(body)
                if isinstance(request, packets.Shutdown):
                    return
                channel.send(calls.answer(request))
    except ProtocolError as error:
        channel.send(packets.encode(packets.Raised(f"ProtocolError: {error}")))


def _load_module(folder: WorkFolder, name: str) -> ModuleType:
    path = folder.path(name)
    if path.suffix != ".py":
        raise ValueError(f"the python runtime loads only .py files; {name} needs --runtime tvm")
    # Dataclasses look their module up by name; this one can shadow no other.
    module = sys.modules[f"uploaded:{name}"] = ModuleType(f"uploaded:{name}")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    return module
