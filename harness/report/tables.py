"""The page's tables, as rows and columns."""

from collections import defaultdict
from typing import NamedTuple

from harness.kernels.library import FAULTY
from harness.report.entries import Entry, Scenario, readable
from harness.report.verdicts import TargetVerdict

_FIRST_POLICIES = ("kill-worker", "exit", "finish")

Grid = dict[str, dict[str, list[Entry]]]


def by_scenario(targets: list[TargetVerdict]) -> dict[str, dict[str, list[Scenario]]]:
    """File, then scenario, with one for each target."""
    files: dict[str, dict[str, list[Scenario]]] = defaultdict(lambda: defaultdict(list))
    scenarios = (scenario for target in targets for scenario in target.scenarios)
    for scenario in sorted(scenarios, key=lambda one: one.worst.result.scenario):
        file, separator, _ = scenario.worst.result.scenario.partition("::")
        group = readable(file.removesuffix(".py")) if separator else ""
        files[group][scenario.worst.name].append(scenario)
    return files


class KernelTable(NamedTuple):
    """One target's results, by faulty kernel and by policy."""

    policies: list[str]
    rows: Grid  # Kernel, then policy.


def by_kernel(target: TargetVerdict) -> KernelTable:
    rows: Grid = {kernel.name: defaultdict(list) for kernel in FAULTY}
    for entry in target.entries:
        fault = entry.result.measures.kernel_fault
        if fault and not fault.is_under_a_control:
            rows.setdefault(fault.kernel, defaultdict(list))[fault.policy].append(entry)
    seen = dict.fromkeys(policy for row in rows.values() for policy in row)
    policies = [policy for policy in (*_FIRST_POLICIES, *seen) if policy in seen]
    return KernelTable(
        list(dict.fromkeys(policies)), {name: row for name, row in rows.items() if row}
    )


def comparisons(entries: list[Entry]) -> dict[str, list[Entry]]:
    """Scenarios that report the same figures under different parameters, by target."""
    groups = defaultdict(list)
    for entry in entries:
        if entry.result.figures:
            groups[f"{entry.name.partition(' [')[0]}, on {entry.result.target}"].append(entry)
    return {name: group for name, group in groups.items() if len(group) > 1}
