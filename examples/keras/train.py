"""Fit y = 3x + 1 with Keras 3, at two sites that have different rows.

KERAS_BACKEND=jax python train.py          # prints the address that the other needs
KERAS_BACKEND=jax python train.py ADDR
"""

import sys

import keras
import numpy as np

import p2pnode  # added

bootstrap = sys.argv[1:]
x = np.random.default_rng().normal(size=(300 if bootstrap else 100, 1))
model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.1), "mse")
federate = p2pnode.keras.Federate("keras-line", peers=2, bootstrap=bootstrap)  # added
model.fit(x, 3 * x + 1, batch_size=20, epochs=5, callbacks=[federate], verbose=2)
print("y = {:.4f} x + {:.4f}".format(*(weight.item() for weight in model.get_weights())))
