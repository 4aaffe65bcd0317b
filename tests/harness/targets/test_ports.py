import socket

from harness.targets.process import ports


def test_a_claimed_port_suits_a_server_that_does_not_reuse_addresses(monkeypatch):
    """TVM's proxy and C++ server cannot bind a port that an earlier test has left in TIME_WAIT."""
    with ports.claim_ports("127.0.0.1") as used:
        address = "127.0.0.1", used.start
        with socket.create_server(address) as listener, socket.create_connection(address):
            listener.accept()[0].close()
    blocks, draw = [(used.start - ports._FIRST) // ports.BLOCK], ports.secrets.randbelow
    monkeypatch.setattr(ports.secrets, "randbelow", lambda n: blocks.pop() if blocks else draw(n))

    with ports.claim_ports("127.0.0.1") as claimed, socket.socket() as plain:
        plain.bind(("127.0.0.1", claimed.start))
