"""What a timeout can promise, and which promise a scenario tries or a violation breaks."""

from collections.abc import Iterable, Sequence

from harness.errors import WrongUse

CALLER_ANSWERED = "caller-answered"
REASON_GIVEN = "reason-given"
WORK_STOPS = "work-stops"
STUBBORN_WORK_STOPS = "stubborn-work-stops"
CHILDREN_STOP = "children-stop"
DAEMONS_STOP = "daemons-stop"
ABANDONED_WORK_STOPS = "abandoned-work-stops"
GOOD_WORK_UNHARMED = "good-work-unharmed"
SERVICE_RECOVERS = "service-recovers"
CRASH_CONTAINED = "crash-contained"

MEANINGS = {
    CALLER_ANSWERED: "Every call ends soon after its limit at the latest.",
    REASON_GIVEN: "What the caller hears is true, and says why.",
    WORK_STOPS: "An ordinary hung job ends at its limit, and does not start again.",
    STUBBORN_WORK_STOPS: "A hung job ends even if it holds the GIL, ignores SIGTERM or is stopped.",
    CHILDREN_STOP: "The ordinary child processes of a job end with it.",
    DAEMONS_STOP: "Processes that have left a job's process group end with it.",
    ABANDONED_WORK_STOPS: "A job whose caller has left ends long before its limit.",
    GOOD_WORK_UNHARMED: "A job within its limit finishes once, and its caller gets its result.",
    SERVICE_RECOVERS: "After timeouts or a restart it has all its capacity, and no leak.",
    CRASH_CONTAINED: "A job that exits, crashes or is careless costs only itself.",
}
# A queue rightly goes on without its caller.
USUALLY_REQUIRED = tuple(name for name in MEANINGS if name != ABANDONED_WORK_STOPS)

# Each is about one kind of job, and takes the blame for whatever such a job leads to.
HAZARDS = STUBBORN_WORK_STOPS, CHILDREN_STOP, DAEMONS_STOP, ABANDONED_WORK_STOPS, CRASH_CONTAINED
_OWED_TO_ANY_CALLER = CALLER_ANSWERED, REASON_GIVEN
_SHOWN_BY_HEALING = GOOD_WORK_UNHARMED, SERVICE_RECOVERS


def tried_by(declared: Sequence[str]) -> set[str]:
    """All the guarantees whose scenario this is, given those that it was written for."""
    has_a_caller = ABANDONED_WORK_STOPS not in declared
    return {*(_OWED_TO_ANY_CALLER if has_a_caller else ()), *shown_by_finishing(declared)}


def shown_by_finishing(declared: Sequence[str]) -> set[str]:
    """Those that a scenario must reach its end to show. Each call is judged by itself."""
    is_ordinary = not any(name in HAZARDS for name in declared)
    return {*declared, *(_SHOWN_BY_HEALING if is_ordinary else ())}


def hazard_among(guarantees: Sequence[str]) -> str:
    """A job that starts a daemon and then crashes tries two. A crash explains more."""
    return next((name for name in reversed(HAZARDS) if name in guarantees), "")


def broken_by(of_check: str, of_case: str, hazard: str) -> str:
    """The one guarantee that a violation breaks, so that one weakness does not break them all.

    A case that names a kind of job knows better than its scenario, which may have several. One
    that names its check's own guarantee has ruled that kind out as the cause.
    """
    own = of_case or of_check
    if own in _OWED_TO_ANY_CALLER or of_case in (WORK_STOPS, of_check, *HAZARDS):
        return own
    return own and (hazard or own)


def vet_guarantees(names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            raise WrongUse(f"there is no guarantee {name!r}; there are: {', '.join(known)}")
