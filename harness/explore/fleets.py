"""Plausible fleets, from a seed."""

from faker import Generator
from faker.providers import BaseProvider

from harness.targets.machines import Profile

# Model, seconds for a candidate, seconds to boot, and whether it is on Wi-Fi.
_MODELS = (
    ("pixel-4", 1.2, 35, True),
    ("galaxy-s10", 1.0, 40, True),
    ("redmi-note-8", 2.4, 50, True),
    ("rasp3b", 3.5, 30, False),
    ("rasp4b", 2.2, 25, False),
    ("rk3399", 1.8, 20, False),
    ("jetson-nano", 1.4, 45, False),
)
_PLACES = ("labo-é", "实验室", "стенд", "δοκιμή")


class FleetProvider(BaseProvider):
    """Teaches Faker to make device keys and fleets."""

    def device_key(self, model: str) -> str:
        """Some have colons, as adb serials do, and some are not ASCII."""
        serial = f"192.0.2.{self.random_int(2, 254)}:5555"
        return self.random_element(
            (model, model, serial, f"{self.random_element(_PLACES)}-{model}")
        )

    def fleet(self, size: int) -> list[Profile]:
        """Devices of one model share a key, and there are about four of each."""
        random = self.generator.random
        models = random.sample(_MODELS, min(len(_MODELS), 1 + size // 4))
        kinds = [(model, self.device_key(model[0])) for model in models]
        fleet = []
        for number in range(size):
            (model, compute_s, boot_s, is_wireless), key = kinds[number % len(kinds)]
            latency_s = (
                random.uniform(0.003, 0.04) if is_wireless else random.uniform(0.0002, 0.002)
            )
            fleet.append(
                Profile(
                    model,
                    key,
                    compute_s=round(compute_s * random.uniform(0.85, 1.25), 2),
                    boot_s=round(boot_s * random.uniform(0.8, 1.2)),
                    latency_s=round(latency_s, 4),
                    bytes_per_s=round(random.uniform(1, 8) * 1e6 if is_wireless else 12e6, -3),
                    faults_per_hour=round(random.lognormvariate(1.5, 0.6), 1),
                )
            )
        return fleet


def make_fleet(seed: int, size: int) -> list[Profile]:
    return FleetProvider(Generator().seed_instance(seed)).fleet(size)
