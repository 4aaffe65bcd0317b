"""`rpcharness explore` with one job and with two: python -m benchmarks.exploring"""

import statistics
import tempfile
import time

from tests.daemons import command

SCHEDULES = 300
ROUNDS = 3


def schedules_a_second(jobs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        flags = f"--schedules={SCHEDULES}", "--seed=1", f"--jobs={jobs}"
        command("rpcharness", "explore", *flags, cwd=folder, check=True)
        return SCHEDULES / (time.monotonic() - began)


def main() -> None:
    samples = [(schedules_a_second(1), schedules_a_second(2)) for _ in range(ROUNDS)]
    one, two = map(statistics.median, zip(*samples, strict=True))
    verdict = "at least 1.7" + ", missed" * (two < 1.7 * one)
    print("| figure | one job | two jobs | ratio | goal |\n| --- | --- | --- | --- | --- |")
    print(f"| schedules a second | {one:.1f} | {two:.1f} | {two / one:.2f} | {verdict} |")


if __name__ == "__main__":
    main()
