"""Running a bit of test code against a simulated farm."""

from harness.farm.farm import Farm
from harness.runner import run_scenario
from harness.tvm.simulation.target import Simulation


def simulate(scenario, seed=0, **options):
    farm = Farm(Simulation(**options), seed)
    return farm, run_scenario(farm, lambda: scenario(farm))


def simulated(scenario):
    """Make a plain test of a scenario, without the plugin and its report. All checks must hold."""

    def test():
        _, judged = simulate(scenario)
        assert not [one for one in judged.findings if one.verdict in ("violated", "inconclusive")]

    return test
