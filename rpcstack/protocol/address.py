"""Where a peer listens."""

import ipaddress
from collections.abc import Sequence
from typing import NamedTuple, Self


class Address(NamedTuple):
    """A host and a port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `host:port`. An IPv6 literal may stand in brackets."""
        host, _, port = text.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 65536):
            raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9190")
        return cls(host.removeprefix("[").removesuffix("]"), int(port))

    def is_allowed(self, networks: Sequence[str]) -> bool:
        """Whether this numeric address is in one of the networks. No networks admit everyone."""
        return not networks or any(
            ipaddress.ip_address(self.host) in ipaddress.ip_network(network) for network in networks
        )

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
