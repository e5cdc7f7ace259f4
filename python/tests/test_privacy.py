"""Noisy sums, in a job with epsilon."""

import numpy as np
import pytest

import p2pnode
from harness import together


def test_noisy_sums_have_their_noise_and_end_with_the_steps(join_all):
    models = [{"w": np.zeros(2)} for _ in range(3)]
    jobs = join_all(models, epsilon=2, sampling_rate=0.25, steps=2)
    first = jobs[0]
    assert 2200 < len(first.sample(10_000)) < 2800
    assert first.sample(200).tolist() != first.sample(200).tolist()
    with pytest.raises(p2pnode.BadUpdateError, match="no noisy sum has been made"):
        first.average(models[0], samples=5)
    with pytest.raises(ValueError, match="cannot run during a round"):
        first.submit(models[0], samples=5)
    with pytest.raises(p2pnode.Error, match="make a noisy sum"):
        first.sum({"n": 1})

    def step(job):
        return job.noisy_sum({"g": np.full((100, 100), 5, np.float32), "n": 7}, clip=0.1)

    totals = together(step, jobs)
    assert all(np.array_equal(total["g"], totals[0]["g"]) for total in totals)
    assert totals[0]["g"].mean() == pytest.approx(15, abs=0.01)
    assert totals[0]["g"].var() == pytest.approx(
        1.5 * (0.1 * first.privacy["noise"]) ** 2, rel=0.08
    )
    assert totals[0]["n"] == pytest.approx(21, abs=1)

    results = together(lambda job, model: job.average(model, samples=500), jobs, models)
    assert results[0].samples == 3
    assert 0 < first.privacy["epsilon"] < 1.9
    together(step, jobs)
    with pytest.raises(p2pnode.SpentError, match="has taken its 2 steps"):
        step(first)
    assert 1.95 < first.privacy["epsilon"] <= 2


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"epsilon": 0, "sampling_rate": 1, "steps": 1}, "epsilon= is 0; give a number above 0"),
        ({"epsilon": 1}, "gives sampling_rate= and steps= too"),
        ({"steps": 5}, "steps= needs epsilon="),
    ],
)
def test_a_job_is_never_less_private_than_it_was_asked_to_be(peers, name, keywords, words):
    with pytest.raises(p2pnode.Error, match=words):
        p2pnode.join(name, {"w": np.zeros(2)}, dir=peers[0].dir, **keywords)


def test_a_private_study_needs_a_folder_for_its_ledger(tmp_path):
    (study := tmp_path / "study.yaml").write_text("budget: 1")
    with pytest.raises(ValueError, match="give dir="):
        p2pnode.join("j", {"w": np.zeros(2)}, study=study, epsilon=1, sampling_rate=1, steps=1)
