"""The accountant, against the bounds of Google's dp-accounting."""

import json
import os
import subprocess

import pytest
from dp_accounting.pld import privacy_loss_distribution as pld

GRID = [
    (epsilon, rate, steps, delta)
    for epsilon in (0.2, 1, 3, 10)
    for rate, steps, delta in (
        (1, 1, 1e-5),
        (0.5, 4, 1e-3),
        (0.05, 300, 1e-5),
        (0.01, 20, 1e-8),
        (0.002, 3000, 1e-6),
    )
]


def plan(folder, epsilon, rate, steps, delta):
    (folder / "site.csv").write_text("x,label\n1,a\n2,b\n")
    (folder / "study.yaml").write_text("columns: {x: {range: [0, 9]}, label: {levels: [a, b]}}")
    flags = {"epsilon": epsilon, "sampling-rate": rate, "steps": steps, "delta": delta, "rounds": 1}
    command = [os.environ["P2PNODE_BIN"], "--data=site.csv", "--study=study.yaml", "--dry-run"]
    command += ["--json", *(f"--{name}={value}" for name, value in flags.items())]
    return json.loads(subprocess.check_output(command, cwd=folder))["privacy"]


@pytest.mark.parametrize(("epsilon", "rate", "steps", "delta"), GRID)
def test_epsilon_is_between_the_bounds(tmp_path, epsilon, rate, steps, delta):
    ours = plan(tmp_path, epsilon, rate, steps, delta)

    def bound(upper):
        # The lower bound is off by up to the interval in each step.
        one = pld.from_gaussian_mechanism(
            ours["noise"],
            sampling_prob=rate,
            pessimistic_estimate=upper,
            use_connect_dots=upper,
            value_discretization_interval=epsilon / (2000 if upper else max(2000, 20 * steps)),
        )
        return one.self_compose(steps).get_epsilon_for_delta(delta)

    lower, upper = bound(False), bound(True)
    print(f"{ours['epsilon'] / lower:.4f} of the lower, {ours['epsilon'] / upper:.4f} of the upper")
    assert 0.9 * upper < lower <= ours["epsilon"] <= min(1.03 * upper, epsilon)
    assert ours["epsilon"] > 0.97 * epsilon
