"""The score of seeded defects cannot be had cheaply."""

import pytest

from harness.tvm.checks import CHECKS
from harness.tvm.mutants import Edit, Mutant, all_mutants, find_escape, find_escape_with_control

LEASE = "tracker/lease.py", "MISSED_POLLS = 3"
SCENARIO = "test_a_freeze_while_idle"


@pytest.mark.parametrize("mutant", all_mutants(), ids=lambda mutant: mutant.name)
def test_each_seeded_defect_still_fits_the_stack(mutant, pytestconfig):
    assert mutant.check in [check.name for check in CHECKS]
    for edit in mutant.edits:
        assert (pytestconfig.rootpath / "rpcstack" / edit.file).read_text().count(edit.old) == 1


@pytest.mark.parametrize(
    ("check", "edit", "escape"),
    [
        ("job is dead", (*LEASE, "MISSED_POLLS = 3000"), "these were: queue is true"),
        ("queue is true", ("tracker/service.py", ".resume(peer)", ".resume(pear)"), "NameError"),
        ("queue is true", ("server/acceptor.py", "not _same(", "_same("), "no longer serves"),
    ],
    ids=["by another check", "a slip", "serves nothing"],
)
def test_what_is_no_catch(check, edit, escape):
    assert escape in find_escape(Mutant("mine", check, SCENARIO, [Edit(*edit)]))


def test_what_counts_as_a_catch():
    edit = Edit(*LEASE, "MISSED_POLLS = 3000")
    assert find_escape(Mutant("mine", "queue is true", SCENARIO, [edit])) is None


def test_a_check_that_fails_without_the_defect_proves_nothing(monkeypatch):
    mutant = Mutant("mine", "queue is true", SCENARIO, [Edit(*LEASE, "MISSED_POLLS = 3000")])
    assert find_escape_with_control(mutant) is None

    monkeypatch.setattr(Mutant, "apply", lambda _, package, apply=mutant.apply: apply(package))
    assert "without the defect too" in find_escape_with_control(mutant)
