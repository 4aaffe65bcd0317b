"""The checks that judge every scenario of a farm: the engine's, in its words, and its own."""

from dataclasses import replace

from harness.checks import STANDARD
from harness.checks.trials import work_continues
from harness.tvm.checks.admission import intruders_are_refused, turns_are_fair
from harness.tvm.checks.answers import client_told_why
from harness.tvm.checks.blame import blame_is_right
from harness.tvm.checks.counter import counter_resets
from harness.tvm.checks.flags import flags_are_obeyed
from harness.tvm.checks.grants import one_at_a_time
from harness.tvm.checks.queue import queue_is_true
from harness.tvm.checks.registration import registers_again
from harness.tvm.checks.repeats import once_in_order
from harness.tvm.checks.retries import retries_keep_to_policy
from harness.tvm.checks.timings import timings_are_true

tuning_continues = replace(work_continues, name="tuning continues")

_OWN = (
    client_told_why,
    registers_again,
    tuning_continues,
    once_in_order,
    counter_resets,
    one_at_a_time,
    intruders_are_refused,
    queue_is_true,
    turns_are_fair,
    blame_is_right,
    retries_keep_to_policy,
    timings_are_true,
    flags_are_obeyed,
)
CHECKS = tuple({check.id: check for check in (*STANDARD, *_OWN)}.values())
