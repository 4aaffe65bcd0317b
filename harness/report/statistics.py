"""The figures of many scenarios, pooled. All must be of one target, so clocks are never mixed."""

import math
import statistics
from collections.abc import Iterable

from harness.results import Result


def duration(seconds: float) -> str:
    if seconds >= 600:
        return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{seconds / 60:.0f} min"
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


def spread(samples: Iterable[float | None], missing: str = "never happened") -> str:
    """What never happened counts as the longest time, or the worst servers would look best."""
    ordered = sorted(math.inf if sample is None else sample for sample in samples)
    if not ordered:
        return "no sample"
    p95 = ordered[math.ceil(0.95 * len(ordered)) - 1]
    points = {"median": statistics.median(ordered), "95th": p95, "worst": ordered[-1]}
    times = ", ".join(f"{name} {duration(at)}" for name, at in points.items() if at < math.inf)
    if count := ordered.count(math.inf):
        return f"{count:,} of {len(ordered):,} {missing}" + f"; {times}" * bool(times)
    return f"{times} (n = {len(ordered):,})"


def is_a_control(result: Result) -> bool:
    return any(finding.expected == "control" for finding in result.findings)


def summarise(results: list[Result]) -> dict[str, str]:
    """Negative controls are broken on purpose, and are left out."""
    measures = [result.measures for result in results if not is_a_control(result)]
    device_s, down_s = sum(one.device_s for one in measures), sum(one.down_s for one in measures)
    trials = f"{results[0].words.trial}s"
    return {
        "time to kill": spread(s for one in measures for s in one.kill_s),
        "time to recover": spread(s for one in measures for s in one.recover_s),
        "availability under faults": f"{1 - down_s / device_s:.1%}" if device_s else "no sample",
        trials: f"{sum(one.trials for one in measures):,}",
        f"{trials} retried": f"{sum(one.retried for one in measures):,}",
        f"{trials} set aside": f"{sum(one.set_aside for one in measures):,}",
        f"{trials} lost": f"{sum(one.lost for one in measures):,}",
        f"{trials} wrongly failed": f"{sum(one.wrongly_failed for one in measures):,}",
    }
