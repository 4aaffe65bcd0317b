import json
import socket
import subprocess
import sys
from contextlib import closing

import pytest
import trio

from rpcstack.host.linux import LinuxHost
from rpcstack.protocol.address import Address
from tests.daemons import need_namespaces


class SixFirst(trio.abc.HostnameResolver):
    async def getaddrinfo(self, host, port, *_):
        return [
            (socket.AF_INET6, socket.SOCK_STREAM, 6, "", ("::1", port, 0, 0)),
            (socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port)),
        ]

    async def getnameinfo(self, *_):
        raise NotImplementedError


async def test_localhost_that_resolves_to_ipv6_first():
    trio.socket.set_custom_hostname_resolver(SixFirst())
    with closing(await LinuxHost().listen(Address("localhost", 0))) as listener:
        address = Address("localhost", listener.address.port)
        with closing(await LinuxHost().connect(address)) as connection:
            assert connection.peer == listener.address == ("127.0.0.1", address.port)


# Runs as root of new namespaces. The device sits in a second network namespace, behind a veth pair.
CABLE_PULL = """
import json, subprocess, sys, time
from rpcstack.protocol.address import Address
from tests.daemons import summary, until

DEVICE = '''
import socket, sys
from rpcstack.protocol import tracker
print(flush=True)
sys.stdin.readline()
sock = socket.create_connection(("192.0.2.1", 9190))
info = tracker.UpdateInfo({"key": "server:quiet", "addr": [None, 9090]})
put = tracker.Put("quiet", (9090, "k"))
sock.sendall(tracker.MAGIC + tracker.encode(info) + tracker.encode(put))
sys.stdin.readline()
'''

def ip(line, inside=None):
    enter = ["nsenter", "--net", f"--target={inside.pid}"] if inside else []
    subprocess.run([*enter, "ip", *line.split()], check=True)

pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
device = subprocess.Popen(["unshare", "--net", sys.executable, "-c", DEVICE], **pipes)
device.stdout.readline()
ip(f"link add near type veth peer name far netns {device.pid}")
for line in "link set lo up", "addr add 192.0.2.1/24 dev near", "link set near up":
    ip(line)
for line in "addr add 192.0.2.2/24 dev far", "link set far up":
    ip(line, device)
subprocess.Popen([sys.executable, "-m", "rpcstack", "tracker", "--host=192.0.2.1"])
tracker = Address("192.0.2.1", 9190)
until(lambda: summary(tracker))
device.stdin.write(b"\\n")
device.stdin.flush()
until(lambda: summary(tracker).queue("quiet").free)
time.sleep(11)  # Longer than the keepalive, which a healthy kernel answers.
kept = summary(tracker).queue("quiet").free
ip("addr flush dev far", device)
until(lambda: not summary(tracker).queue("quiet").total, within_s=15)
time.sleep(5)  # Well past the time at which a server that polls would have been dropped.
ip("addr add 192.0.2.2/24 dev far", device)
until(lambda: summary(tracker).queue("quiet").free, within_s=15)
print(json.dumps({"kept while quiet": kept, "is still running": device.poll() is None}))
"""


@pytest.mark.boards
def test_a_device_that_never_polls_is_passed_over_while_its_cable_is_pulled(pytestconfig):
    # With its own pid namespace, everything that the script starts ends with it.
    unshare = [
        "unshare",
        "--map-root-user",
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
    ]
    need_namespaces(*unshare, "ip", "link", "add", "near", "type", "veth", "peer", "name", "far")

    ran = subprocess.run(
        [*unshare, sys.executable, "-c", CABLE_PULL],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout) == {"kept while quiet": 1, "is still running": True}
