"""Fit a linear model with other devices, each of which has a few measurements of its own.

    python device.py --save start.safetensors
    p2pnode --dir gateway --job meters --init start.safetensors --peers 1 \\
            --gateway 127.0.0.1:8080 --min-devices 2
    export CREDENTIAL=$(p2pnode device issue --dir gateway meter-1)   # and meter-2
    python device.py --gateway http://127.0.0.1:8080
"""

import argparse
import os

import numpy as np

import p2pnode

TRUTH = np.array([2.0, -1.0, 0.5])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--save", metavar="FILE", help="write the starting model for the gateway")
    action.add_argument("--gateway", metavar="URL", help="train, with the credential in CREDENTIAL")
    args = parser.parse_args()

    model = {"weights": np.zeros(3)}
    if args.save:
        from safetensors.numpy import save_file  # a device does not need this package

        save_file(model, args.save)
        return

    x = np.random.default_rng().normal(size=(200, 3))
    y = x @ TRUTH
    with p2pnode.Device(args.gateway, os.environ["CREDENTIAL"]) as device:
        for _ in device.rounds(model):
            model["weights"] -= 0.7 * x.T @ (x @ model["weights"] - y) / len(x)
            device.report(model, samples=len(x))

    print(f"the weights are {model['weights'].round(2).tolist()}")


if __name__ == "__main__":
    main()
