"""A tuning loop that outlasts its farm's faults."""

from rpcstack.tuner.dispatcher import is_reference
from rpcstack.tuner.journal import Journal, JournalError
from rpcstack.tuner.pipeline import Shape
from rpcstack.tuner.retry import Outcome, RetryPolicy, Trial
from rpcstack.tuner.tuning import tune

__all__ = [
    "Journal",
    "JournalError",
    "Outcome",
    "RetryPolicy",
    "Shape",
    "Trial",
    "is_reference",
    "tune",
]
