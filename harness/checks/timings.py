"""A recorded time is the candidate's own, and not a slow device's."""

from collections.abc import Iterator

from harness.checks.check import HELD, Case, Violation, check
from harness.history import History

_SLOW = 1.5


@check(
    "timings are true",
    needs="tuner",
    advice="Time one known candidate on every device from time to time, and measure again "
    "whatever a slow device has measured since it last kept pace.",
)
def timings_are_true(history: History) -> Iterator[Case]:
    for submitted, recorded in history.trials:
        if not (submitted.nominal_s and recorded and recorded.seconds is not None):
            continue
        factor = recorded.seconds / submitted.nominal_s
        if 1 / _SLOW < factor < _SLOW:
            yield HELD
            continue
        job = history.tries[recorded.run, recorded.index][-1]
        repeats = [one for one in history.references_after(job, 3) if one.began.t <= recorded.t]
        was_brief = any(one.began.ailment != "slow" for one in repeats)
        is_excused = was_brief or not history.has_sound_rival(job, recorded.t)
        if job.began.ailment != "slow" or not is_excused:
            text = (
                f"trial {recorded.index} was recorded as taking {recorded.seconds:g} s, "
                f"{factor:.1f} times its true {submitted.nominal_s:g} s"
            )
            yield Violation(recorded.t, job.device, text)
