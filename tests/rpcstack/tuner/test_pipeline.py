from random import Random

import pytest
import trio

from rpcstack.tuner.pipeline import Pipeline, Shape


@pytest.mark.parametrize("seed", range(5))
async def test_order_is_kept_and_the_queues_stay_bounded(autojump_clock, seed):
    random, recorded, started, waiting = Random(seed), [], [], []

    async def build(index, item):
        started.append(item)
        await trio.sleep(random.uniform(0, 0.03))
        return item

    async def submit(index, item):
        async def result():
            await trio.sleep(random.uniform(0, 0.03))
            return item

        return result

    async def record(item):
        waiting.append(len(started) - len(recorded))
        recorded.append(item)
        await trio.sleep(0.03)

    shape = Shape(15, 20, 5, 10, window=60)
    await Pipeline(build, submit, record, lambda is_full: None, shape).run(range(150))

    assert recorded == list(range(150))
    assert 35 < max(waiting) <= 60
