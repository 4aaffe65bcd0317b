"""A whole MetaSchedule run, on stock TVM and on our stack: python -m benchmarks.tuning"""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.night import Night
from tests.daemons import Daemons

DEVICES = 4
TRIALS = 128  # Two of MetaSchedule's batches.
ROUNDS = 5


def run_s(stock: bool) -> float:
    """From the start of the tuning script to its end, on a farm that is already up."""
    with tempfile.TemporaryDirectory() as folder, Daemons(Path(folder)) as daemons:
        night = Night(daemons, stock, "stock" if stock else "ours", sound=DEVICES, trials=TRIALS)
        began = time.monotonic()
        outcome = night.outcome(within_s=1200)
        assert outcome == {"measured": TRIALS, "failed": 0, "right": True}, outcome
        return time.monotonic() - began


def main() -> None:
    # In turns, so that the machine's moods reach both alike.
    samples = [(run_s(stock=True), run_s(stock=False)) for _ in range(ROUNDS)]
    stock, ours = map(statistics.median, zip(*samples, strict=True))
    name = f"a whole MetaSchedule run: {TRIALS} trials on {DEVICES} devices"
    verdict = "1.0" + ", missed" * (ours > stock)
    print("Each round's ratio:", ", ".join(f"{pair[1] / pair[0]:.2f}" for pair in samples))
    print(f"| {name} | {stock:.1f} s | {ours:.1f} s | {ours / stock:.3f} | {verdict} |")


if __name__ == "__main__":
    main()
