"""Results and expectations of format 1, from before there were guarantees. Its names are frozen."""

import re
from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct, structs

from harness import guarantees as g
from harness.checks import STANDARD
from harness.checks.check import Evidence, Finding, attribute
from harness.history.description import Description, Limits, Words
from harness.kernels.library import CARELESS, FAULTY
from harness.results.answers import Answer
from harness.results.result import Catalogue, Result

# Each old name, its new one, and whether the old one ended in a policy.
_RENAMED = (
    ("test_kernel_faults.py::test_kernel", "test_single_jobs.py::test_a_job", True),
    ("test_kernel_faults.py::test_a_good_kernel", "test_single_jobs.py::test_a_good_job", False),
    ("test_careless.py::test_a_careless_kernel", "test_single_jobs.py::test_a_careless_job", True),
    (
        "test_kernel_faults.py::test_jobs_that_finish_just_inside_their_limit",
        "test_batches.py::test_two_jobs_end_just_inside_their_limit",
        True,
    ),
    (
        "test_watchdog_experiment.py::test_kill_worker_ends_the_hang_and_the_server_goes_on",
        "test_batches.py::test_a_hang_among_good_jobs",
        False,
    ),
    (
        "test_job_faults.py::test_a_batch_through_hangs_and_crashes",
        "test_batches.py::test_a_batch_through_hangs_and_crashes",
        False,
    ),
)
_POLICY = "kill-worker"
_KERNELS_OF_A_CHECK = 16
# What a scenario was written for, by a part of its name. The first that fits decides.
_GUARANTEES = {
    "worker_of_a_good_job_is[frozen": (g.STUBBORN_WORK_STOPS,),
    "worker_of_a_good_job_is[killed": (g.CRASH_CONTAINED,),
    "hangs_and_crashes": (g.CRASH_CONTAINED,),
    "job_that_segfaults": (g.CRASH_CONTAINED,),
    "hang_among_good_jobs": (g.WORK_STOPS,),
    "caller_vanishes": (g.WORK_STOPS,),
    **{
        kernel.name: kernel.guarantees
        for kernel in sorted((*FAULTY, *CARELESS), key=lambda kernel: -len(kernel.name))
    },
}
_CHECKS = {check.id: check for check in STANDARD}
_TOLD = {"its result": "ok", "the error": "error", "exit code": "exit", "signal": "crash"}
_FATES = {"its daemon lives on": "daemon lives on", "each good job finishes once": "all finish"}


class OldAnswer(Struct):
    """An Answer in prose."""

    fault: str
    job: str
    late_s: float | None
    told: str
    serves_on: bool
    by_chance: tuple[str, ...] = ()


class OldResult(Result, frozen=True):
    """The fields that format 1 had otherwise."""

    question: str = "Safe to leave overnight?"
    answer: OldAnswer | None = None  # type: ignore[assignment]
    catalogue_size: int = 0
    driver: str = "tvm"


def renamed(scenario: str) -> str:
    function, _, case = scenario.removesuffix("]").partition("[")
    for old, new, had_policy in _RENAMED:
        if function == old and (case.endswith(_POLICY) or not had_policy):
            case = case.removesuffix(_POLICY).removesuffix("-")
            return f"{new}[{case}]" if case else new
    return scenario


def former_name(scenario: str) -> str:
    """Users' commands may still have it. A target may stand among its parameters."""
    function, _, case = scenario.removesuffix("]").partition("[")
    for old, new, had_policy in _RENAMED:
        if function == new:
            case = "-".join(filter(None, (case, _POLICY * had_policy)))
            return f"{old}[{case}]" if case else old
    return scenario


def migrate(results: list[OldResult]) -> list[Result]:
    by_target = defaultdict(list)
    for old in results:
        by_target[old.target].append(old)
    catalogues = {target: _catalogue(own) for target, own in by_target.items()}
    return [_migrate(old, catalogues[old.target]) for old in results]


def _catalogue(results: list[OldResult]) -> Catalogue:
    """It listed what did not apply as skipped. One that is missing may have tried anything."""
    listed = [old for old in results if old.catalogue_size or old.device]
    devices = {old.device for old in listed} - {None}
    size = len(devices) * _KERNELS_OF_A_CHECK or max(old.catalogue_size for old in results)
    ran = [_guarantees(old) for old in listed if old.skipped is None]
    missing = size - len(ran if devices else listed)
    known = Catalogue.of(Description("", Limits()), ran)
    promises = (structs.replace(one, scenarios=one.scenarios + missing) for one in known.promises)
    return Catalogue(known.size + missing, tuple(promises))


def _guarantees(old: OldResult) -> tuple[str, ...]:
    name = renamed(old.scenario) if old.catalogue_size or old.device else ""
    return next((own for part, own in _GUARANTEES.items() if part in name), ())


def _migrate(old: OldResult, catalogue: Catalogue) -> Result:
    name, declared = renamed(old.scenario), _guarantees(old)
    is_listed = (old.catalogue_size or old.device) and old.skipped is None
    news: dict[str, Any] = {
        "scenario": name,
        "title": name.split("::", 1)[-1].removeprefix("test_").replace("_", " ").replace("[", " ["),
        "about": old.title,
        "findings": [_finding(one, declared) for one in old.findings],
        "words": Words("device", "session", "client", "trial") if old.driver == "tvm" else Words(),
        "answer": old.answer and _answer(old.answer),
        "guarantees": declared,
        "catalogue": catalogue if is_listed else None,
    }
    return Result(**{name: getattr(old, name) for name in Result.__struct_fields__} | news)


def _finding(old: Finding, declared: tuple[str, ...]) -> Finding:
    if old.verdict != "violated" or not (check := _CHECKS.get(old.id)):
        return old

    def placed(one: Evidence) -> Evidence:
        if check.guarantee == g.REASON_GIVEN and "still waiting" in one.text:
            return structs.replace(one, guarantee=g.CALLER_ANSWERED)
        is_a_survivor = check.guarantee == g.WORK_STOPS or one.text.startswith("left behind")
        return structs.replace(one, guarantee=declared[0]) if is_a_survivor and declared else one

    new = structs.replace(old, evidence=list(map(placed, old.evidence)), harm=check.harm)
    return attribute(new, check.guarantee, g.hazard_among(declared))


def _answer(old: OldAnswer) -> Answer:
    job, count = re.match(r"(.*?)(?: after (\d+) runs)?\Z", old.job, re.DOTALL).groups()  # type: ignore[union-attr]
    if some := re.fullmatch(r"only (\d+) good jobs finish once", job):
        job, count = "some finish", some[1]
    heard = re.match(r"(.*?)(?: (\d+))?(?: \((.*)\))?\Z", old.told, re.DOTALL)
    told, status, code = heard.groups() if heard else ("", None, None)
    fields = {
        **structs.asdict(old),
        "job": _FATES.get(job, job),
        "count": int(count or 0),
        "told": _TOLD.get(told, told) or None,
        "status": status and int(status),
        "code": code or "",
    }
    return msgspec.convert(fields, Answer)
