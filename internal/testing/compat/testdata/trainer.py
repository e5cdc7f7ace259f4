"""Trains up to a round, and prints the result: trainer.py DIR LAST.

The model has what the package has come to treat otherwise: Flax's statistics, and a large base.
"""

import sys

import numpy as np

import p2pnode

folder, last = sys.argv[1:]
model = {"w": np.zeros(1), "batch_stats/var": np.ones(1), "base": np.ones(1 << 20)}
keywords = {"frozen": "base", "strategy": "fedavgm:lr=1,momentum=0"}
with p2pnode.join("job", model, dir=folder, peers=1, timeout=120, **keywords) as job:
    first = job.round
    for _ in job.rounds(int(last)):
        model["w"] += 1
        job.average(model, samples=1)
print(f"rounds {first} to {job.round}, w={model['w'][0]:g}")
