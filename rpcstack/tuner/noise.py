"""How far sound devices' readings stray on this farm, and so how much it takes to convict one."""

import math
from collections import deque
from collections.abc import Collection

from rpcstack.tuner.readings import ABSURD, Reading, Side, are_comparable

REPEATS, _MOST_REPEATS = 3, 16
_REPEATS_IN_NOISE = 12
_SCATTER = 1.1  # Readings that differ by more show noise.
_BY_CHANCE = 0.0005  # How often noise may pass for a change of speed.


class Noise:
    """Learns from the readings of the checks that passed, each as a ratio to the pace."""

    def __init__(self) -> None:
        self._ratios = deque([1.0], maxlen=100)
        self._checks = deque([1], maxlen=20)  # How many readings each took.

    @property
    def readings_a_check(self) -> float:
        return sum(self._checks) / len(self._checks)

    @property
    def is_known(self) -> bool:
        """Whether sound devices have been seen to vary at all."""
        return _scatter(self._ratios)

    def learn(self, readings: list[Reading], pace: Reading) -> None:
        self._ratios += [reading.seconds / pace.seconds for reading in readings]
        self._checks.append(1 + sum(bool(one.side_of(pace)) for one in readings))

    def side_of(self, reading: Reading, pace: Reading) -> Side | None:
        """Noise mostly adds time, so a time that sound devices have reached is not too fast."""
        side = reading.side_of(pace)
        is_reached = _SCATTER * reading.seconds > min(self._ratios) * pace.seconds
        return None if side == "fast" and is_reached else side

    def repeats_to_convict(self, side: Side, readings: list[Reading]) -> int:
        """The more often sound devices stray that way, the more it takes."""
        strays = [one for one in self._ratios if not are_comparable(one)]
        count = sum((one > 1) == (side == "slow") for one in strays)
        chance = (count + 0.25) / (len(self._ratios) + 1)
        repeats = min(math.ceil(math.log(_BY_CHANCE, chance)), _MOST_REPEATS)
        is_noisy = self.is_known or _scatter([one.seconds for one in readings])
        # The first readings may all have met noise, and the pace with them.
        is_early = side == "fast" and len(self._ratios) < _REPEATS_IN_NOISE
        return max(repeats, _REPEATS_IN_NOISE if is_noisy or is_early else REPEATS)

    def explains(self, readings: list[Reading], pace: Reading) -> bool:
        """Whether those that were off the pace could be noise, and not trouble that has passed."""
        strays = [one.seconds / pace.seconds for one in readings if self.side_of(one, pace)]
        if any(not 1 / ABSURD < ratio < ABSURD for ratio in strays):
            return False
        return len(strays) < 2 or _scatter(strays) or self.is_known


def _scatter(values: Collection[float]) -> bool:
    return max(values) > _SCATTER * min(values)
