"""Train a scikit-learn classifier with other sites, each of which sees only some digits.

    python train.py --site 0                      # prints the address that the others need
    python train.py --site 1 --bootstrap ADDR
    python train.py --site 2 --bootstrap ADDR

Any estimator with partial_fit whose parameters are arrays works the same way.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import p2pnode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--site", type=int, required=True, help="which digits to see, from 0")
    parser.add_argument("--sites", type=int, default=3)
    parser.add_argument("--bootstrap", help="the address that the first site prints")
    parser.add_argument("--rounds", type=int, default=60)
    args = parser.parse_args()

    pixels, digits = load_digits(return_X_y=True)
    x, held_x, y, held_y = train_test_split(pixels / 16, digits, random_state=0)
    mine = y % args.sites == args.site
    x, y = x[mine], y[mine]

    model = MLPClassifier((64,), solver="sgd", learning_rate_init=0.2, momentum=0, batch_size=64)
    model.partial_fit(x, y, classes=np.arange(10))  # creates the arrays
    # p2pnode writes into these arrays, so the estimator sees each round's result.
    arrays = {f"coefs.{i}": array for i, array in enumerate(model.coefs_)}
    arrays |= {f"intercepts.{i}": array for i, array in enumerate(model.intercepts_)}

    with p2pnode.join("digits", arrays, peers=args.sites, bootstrap=args.bootstrap) as job:
        for number in job.rounds(args.rounds):
            model.partial_fit(x, y)
            result = job.average(arrays, samples=len(x), metrics={"loss": model.loss_})
            if number % 10 == 0:
                print(f"round {number}: loss over all sites {result.metrics['loss']:.3f}")

    print(f"saw the digits {np.unique(y).tolist()}")
    print(f"accuracy on all ten: {model.score(held_x, held_y):.1%}")


if __name__ == "__main__":
    main()
