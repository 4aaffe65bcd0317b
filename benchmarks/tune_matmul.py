"""Tune a matmul with MetaSchedule through a tracker, and print how it went as JSON.

Usage: tune_matmul.py HOST PORT TRIALS stock|ours WORKERS
"""

import json
import sys
import tempfile

import numpy as np
import tvm
from tvm import te
from tvm.s_tir import meta_schedule as ms

SIZE = 64


def main(host: str, port: str, trials: str, which: str, workers: str) -> None:
    if which == "ours":
        from rpcstack.tuner.metaschedule import RPCRunner
    else:
        from tvm.s_tir.meta_schedule.runner import RPCRunner

    a, b = te.placeholder((SIZE, SIZE), name="a"), te.placeholder((SIZE, SIZE), name="b")
    k = te.reduce_axis((0, SIZE), name="k")
    c = te.compute((SIZE, SIZE), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c")
    matmul = te.create_prim_func([a, b, c])
    target = tvm.target.Target({"kind": "llvm", "num-cores": 1})
    runner = RPCRunner(
        ms.runner.RPCConfig(host, int(port), "board", session_timeout_sec=6),
        ms.runner.EvaluatorConfig(number=3, repeat=1, min_repeat_ms=300),
        max_workers=int(workers),
    )
    with tempfile.TemporaryDirectory() as folder:
        database = ms.tune_tir(
            matmul,
            target,
            folder,
            max_trials_global=int(trials),
            builder=ms.builder.LocalBuilder(max_workers=1, timeout_sec=600),
            runner=runner,
            cost_model="random",
            strategy="replay-trace",
            seed=0,
        )
        # MetaSchedule records a failure as a run time of 1e10 seconds.
        times = [float(record.run_secs[0]) for record in database.get_all_tuning_records()]
        best = tvm.compile(ms.tir_integration.compile_tir(database, matmul, target).mod, target)

    x, y = np.random.default_rng(0).random((2, SIZE, SIZE), dtype="float32")
    product = tvm.runtime.empty((SIZE, SIZE), "float32")
    best(tvm.runtime.tensor(x), tvm.runtime.tensor(y), product)
    outcome = {
        "measured": sum(seconds < 1e9 for seconds in times),
        "failed": sum(seconds >= 1e9 for seconds in times),
        "right": bool(np.allclose(product.numpy(), x @ y, rtol=1e-4)),
    }
    print(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
