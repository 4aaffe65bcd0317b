"""The device file."""

import pytest

from rpcstack.gateway.devices import read_devices
from tests.daemons import command

DEVICE = '[[device]]\nname = "pi"\nkey = "board"\ncommand = ["serve"]\n'
GOOD = f"format = 1\n{DEVICE}"
BAD = {
    "": "format = 1",
    DEVICE: "format = 1",
    f"format = 2\n{DEVICE}": "format 2",
    "format = 1": "no \\[\\[device",
    "format = 1\n[device]": "two brackets",
    GOOD + "[[device]": "line 6",
    GOOD + DEVICE: "2 devices have the name 'pi'",
    GOOD + 'reboot = ["reboot"]': "'pi': it has reboot but neither ssh nor adb",
    GOOD + '[defaults]\nreboot = ["reboot"]': "this machine would be rebooted",
    GOOD + 'ssh = ""\nreboot = ["reboot"]': "neither ssh nor adb",
    GOOD + 'ssh = ""': "its ssh is empty",
    GOOD + 'ssh = "a"\nadb = "b"': "both ssh and adb",
    GOOD + 'ssh = "-oProxyCommand=x"': "one destination",
    GOOD + 'ssh = "pi -p 22"': "one destination",
    GOOD + 'helth = ["true"]': "unknown key `helth`; the keys are name, key",
    GOOD + 'health = "true"': "a list of words",
    GOOD + 'health = ["{port}"]': "health has the unknown placeholder {port}",
    GOOD + 'health = ["awk", "{"]': "lone brace",
    GOOD + 'health = ["{name:{key}}"]': "unknown placeholder {name:{key}}",
    GOOD + 'health = ["a\\u0000"]': "NUL",
    GOOD + 'stop = [""]': "does not begin with a program",
    GOOD + "tracker_port = 70000": "tracker_port",
    GOOD + 'environment = { "A;B" = "1" }': "cannot set 'A;B'",
    GOOD + 'environment = { RPCSTACK_MARK = "1" }': "cannot set",
    GOOD + DEVICE.replace("pi", "po") + "[defaults]\ntracker_port = 9190": "one tracker_port",
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "devices.toml"


@pytest.mark.parametrize(("text", "cause"), BAD.items(), ids=BAD.values())
def test_a_bad_file_is_refused_with_its_cause(file, text, cause):
    file.write_text(text)
    with pytest.raises(ValueError, match=f"cannot use the device file .*devices.toml: .*{cause}"):
        read_devices(file)


def test_a_device_overrides_the_defaults(file):
    file.write_text(
        'format = 1\n[defaults]\nkey = "phone"\ncommand = ["serve"]\nreboot = ["reboot"]\n'
        '[[device]]\nname = "a"\nadb = "A"\n[[device]]\nname = "b"\nkey = "pc"\nreboot = []\n'
    )
    found = [(one.key, one.command, one.reboot) for one in read_devices(file)]
    assert found == [("phone", ("serve",), ("reboot",)), ("pc", ("serve",), ())]


def test_a_file_as_notepad_saves_it(file):
    file.write_text(GOOD)
    clean = read_devices(file)
    file.write_text(GOOD, encoding="utf-8-sig", newline="\r\n")
    assert read_devices(file) == clean
    file.write_text(GOOD, encoding="utf-16")
    with pytest.raises(ValueError, match="save it as UTF-8"):
        read_devices(file)


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (GOOD + 'reboot = ["true"]', ["--tracker=127.0.0.1:1"], "would be rebooted"),
        (GOOD, [], "--tracker is needed"),
        (GOOD + DEVICE.replace("pi", "po"), ["--check", "--port-end=9091"], "raise --port-end"),
    ],
)
def test_wrong_use_gets_one_line(file, text, flags, cause):
    file.write_text(text)
    ran = command("rpcstack", "gateway", file, *flags)
    assert (ran.returncode, len(ran.stderr.splitlines()), cause in ran.stderr) == (2, 1, True)
