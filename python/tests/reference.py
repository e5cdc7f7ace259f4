"""The published rules in NumPy, in float64, for the peers' results to be held against.

FedAvgM is from Hsu et al. 2019, FedAdam and FedYogi from Reddi et al. 2021, DiLoCo's outer step
from Douillard et al. 2023, the robust rules from Yin et al. 2018, and FedBuff from Nguyen et al.
2022. A strategy takes the model, the updates stacked along axis 0, and their sample counts.
"""

import math

import numpy as np


def fedavg(model, updates, samples):
    return np.average(updates, axis=0, weights=samples)


def median(model, updates, samples):
    return np.median(updates, axis=0)


def trimmed_mean(trim):
    def rule(model, updates, samples):
        cut = math.floor(trim * len(updates))
        return np.sort(updates, axis=0)[cut : len(updates) - cut].mean(axis=0)

    return rule


class Momentum:
    """SGD with momentum, whose gradient is the model less the mean update."""

    def __init__(self, lr, momentum, nesterov=False):
        self.lr, self.momentum, self.nesterov, self.velocity = lr, momentum, nesterov, 0

    def __call__(self, model, updates, samples):
        gradient = model - fedavg(model, updates, samples)
        self.velocity = self.momentum * self.velocity + gradient
        if self.nesterov:
            return model - self.lr * (gradient + self.momentum * self.velocity)
        return model - self.lr * self.velocity


class Adaptive:
    def __init__(self, lr, beta1=0.9, beta2=0.99, tau=1e-3, yogi=False):
        self.lr, self.beta1, self.beta2, self.tau, self.yogi = lr, beta1, beta2, tau, yogi
        self.m = self.v = 0

    def __call__(self, model, updates, samples):
        delta = fedavg(model, updates, samples) - model
        self.m = self.beta1 * self.m + (1 - self.beta1) * delta
        if self.yogi:
            self.v = self.v - (1 - self.beta2) * delta**2 * np.sign(self.v - delta**2)
        else:
            self.v = self.beta2 * self.v + (1 - self.beta2) * delta**2
        return model + self.lr * self.m / (np.sqrt(self.v) + self.tau)


def fedbuff(head, updates, bases, staleness, samples):
    """The newest model plus the mean change, each against its own base and discounted by age."""
    changes = [
        (u - b) / math.sqrt(1 + s) for u, b, s in zip(updates, bases, staleness, strict=True)
    ]
    return head + np.average(changes, axis=0, weights=samples)
