"""Programs that a target file starts beside its server."""

import os

import pytest

from harness.errors import WrongUse
from harness.lookup import find_target
from harness.targets.commands import fill_known, placeholders_in
from tests.daemons import need_programs
from tests.harness.runs import only_line, run, troubles

# It runs each job as a child. With "leaky", it leaves a file behind for each.
APP = """
import http.server, subprocess, sys, tempfile

class Jobs(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if "leaky" in sys.argv:
            tempfile.NamedTemporaryFile(delete=False).close()
        reply = subprocess.run(self.path, capture_output=True).stdout
        self.send_response(200)
        self.end_headers()
        self.wfile.write(reply)

http.server.HTTPServer((sys.argv[1], int(sys.argv[2])), Jobs).serve_forever()
"""
CALL = "import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode())"
NGINX = """
daemon off;
master_process off;
pid {home}/nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path {home}; proxy_temp_path {home};
    fastcgi_temp_path {home}; scgi_temp_path {home}; uwsgi_temp_path {home};
    server {
        listen {host}:{port};
        location / { proxy_pass http://{app}; proxy_read_timeout {limit}s; }
    }
}
"""
TARGET = f"""format = 1
driver = "command"

[job]
command = ["{{python}}", "-c", "{CALL}", "http://{{app}}{{job}}"]

[server]
command = ["sleep", "600"]

[programs.app]
command = ["{{python}}", "app.py", "{{host}}", "{{port}}"]
"""
BEHIND_NGINX = TARGET.replace("{app}", "{server}").replace(
    '["sleep", "600"]', '["nginx", "-e", "stderr", "-c", "{config}"]\nconfig = "nginx.conf"'
)


def write(folder, text):
    (folder / "app.py").write_text(APP)
    (folder / "nginx.conf").write_text(NGINX, encoding="utf-8-sig", newline="\r\n")
    (folder / "t.toml").write_text(text)
    return str(folder / "t.toml")


def test_a_program_is_reached_by_its_name_and_what_it_leaks_is_seen(tmp_path):
    target = write(tmp_path, TARGET.replace('"{port}"]', '"{port}", "leaky"]'))
    _, results = run(tmp_path, target, "test_a_good_job[")
    assert troubles(results) == {"a_good_job": ["nothing leaks"]}


@pytest.mark.systems
def test_nginx_in_front_of_an_application(tmp_path, monkeypatch):
    need_programs("nginx")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    target = write(tmp_path, BEHIND_NGINX)
    ran, results = run(tmp_path, target, "test_a_good_job[ or is[ and killed", "--jobs=2")

    assert (ran.returncode, len(results)) == (0, 2), ran.stdout
    assert results["killed-SIGKILL"].answer.job == "dies"


def test_a_program_that_cannot_start_is_named(tmp_path):
    ran, _ = run(tmp_path, write(tmp_path, TARGET.replace("app.py", "absent.py")))
    assert "the program app of t exited with code 2, saying" in only_line(ran)


def test_a_config_keeps_the_braces_that_are_its_own():
    text = "a {host} ${host} {{host}} {other} {{other}} {{limit}}"
    filled = fill_known(text, {"host": "h", "limit": 2}, undouble=True)

    assert filled == "a h ${host} {host} {other} {{other}} {limit}"
    assert placeholders_in(text) == {"host", "other"}


ECHO = """
from dataclasses import dataclass
from harness.api import Driver
from harness.targets.system import System

class Echo(Driver):
    @dataclass
    class Settings:
        upstream: str

    @classmethod
    def describe(cls, settings):
        check = 'test "$0" = "to {app}" -a "$UP" = "$0" && exec sleep 600'
        server = "sh", "-c", check, settings.upstream
        return System(server=server, environment={"UP": settings.upstream})

    def run(self, job, limit_s):
        return job()
"""


def test_an_address_in_a_drivers_settings_reaches_the_server_that_it_describes(tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)
    head = 'format = 1\ndriver = "echo:Echo"\n[job]\nupstream = "to {app}"\n'
    target = write(tmp_path, head + TARGET[TARGET.index("[programs.app]") :])
    ran, _ = run(tmp_path, target, "test_a_good_job[")
    assert "t: 1 held" in ran.stdout, ran.stdout + ran.stderr


MISTAKES = {
    "[programs.host] needs another name": ("programs.app", "programs.host"),
    "such as app: a word": ("programs.app", 'programs."my app"'),
    "runs beside a [server], and there is none": ('[server]\ncommand = ["sleep", "600"]', ""),
    "programs.app.command has the unknown placeholder {prot}": ("{port}", "{prot}"),
    "job.command has the unknown placeholder {ap}": ("{app}", "{ap}"),
    "cannot read the server.config": ('"600"]', '"{config}"]\nconfig = "absent.conf"'),
    "server.command has no {config}": ('"600"]', '"600"]\nconfig = "nginx.conf"'),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_names_its_cause(tmp_path, cause):
    text = TARGET.replace(*MISTAKES[cause])
    with pytest.raises(WrongUse) as raised:
        find_target(
            write(
                tmp_path, text.replace("{app}", "x") if "name" in cause or "word" in cause else text
            )
        )
    assert cause in str(raised.value)
