"""Fit y = 3x + 1 with JAX and Flax, at two sites that have different rows.

python train.py          # prints the address that the other needs
python train.py ADDR
"""

import sys

import jax
import numpy as np
from flax import linen

import p2pnode  # added

bootstrap = sys.argv[1:]
data = np.random.default_rng().normal(size=(300 if bootstrap else 100, 1))
model = linen.Dense(1)
params = model.init(jax.random.key(0), data)


@jax.jit
def step(params: dict, x: np.ndarray) -> dict:
    gradient = jax.grad(lambda p: ((model.apply(p, x) - (3 * x + 1)) ** 2).mean())(params)
    return jax.tree.map(lambda p, g: p - 0.1 * g, params, gradient)


with p2pnode.join("flax-line", params, peers=2, bootstrap=bootstrap) as job:  # added
    for _ in job.rounds(5):
        for batch in data.reshape(-1, 20, 1):
            params = step(params, batch)
        params = job.average(params, samples=len(data)).model  # added
print(f"y = {params['params']['kernel'].item():.4f} x + {params['params']['bias'].item():.4f}")
