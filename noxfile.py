"""The CI matrix. Each cell saves its results, and the last session merges them into one report."""

from pathlib import Path

import nox

nox.options.reuse_venv = "yes"

EXTRAS = ("tvm", "grpc", "gunicorn", "celery", "ray")
QUICK = ("rpcstack", "sim", "sim-gateway")
# Each slow target runs on one Python.
CELLS = [
    *((python, target) for python in ("3.11", "3.12", "3.13", "3.14") for target in QUICK),
    ("3.12", "tvm"),
    ("3.13", "rpcstack-tvm"),
    ("3.11", "gateway-tvm"),
    ("3.14", "process-pool"),  # Its pool starts workers on demand.
    ("3.13", "subprocess"),
    ("3.11", "grpc"),
    ("3.12", "gunicorn"),
    ("3.13", "gunicorn-threads"),
    ("3.12", "celery"),
    ("3.13", "celery-threads"),
    ("3.11", "ray"),
]


@nox.session
@nox.parametrize("python,target", CELLS, ids=["-".join(cell) for cell in CELLS])
def cell(session: nox.Session, target: str) -> None:
    folder = f"reports/matrix/{session.python}-{target}"
    extras = "".join(f"[{extra}]" for extra in EXTRAS if extra in target)
    # Upgraded, so that a new release which changes a verdict is met in a reused environment too.
    session.install("--quiet", "--upgrade", "--upgrade-strategy=eager", "--editable", f".{extras}")
    session.run(
        *("pytest", "scenarios/", "--quiet", "--numprocesses=4", "--maxschedchunk=1"),
        *(f"--rpc-target={target}", f"--rpc-report={folder}", f"--junitxml={folder}/junit.xml"),
        *(f"--rpc-expected={file}" for file in Path("harness").rglob("known.toml")),
    )


@nox.session
def merge(session: nox.Session) -> None:
    session.install("--quiet", "--editable", ".")
    session.run("rpcharness", "report", "reports/matrix", "--report=reports")
