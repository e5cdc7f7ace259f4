"""How the callbacks' common part ends a job, under a loop that needs no framework."""

import numpy as np
import pytest

from harness import together
from p2pnode._callback import Follower


def fit(follower, epochs, stop_after=None):
    """An epoch is one step, which adds 1. Returns the weight and the last round."""
    model = {"w": np.zeros(1)}
    step = follower._begin(model, {}, epochs, epochs).step
    while step < epochs and step != stop_after and not follower._over:
        step += 1
        model["w"] += 1
        follower._round(model, step, step)
    follower._end(model, step, step)
    return round(model["w"][0], 4), follower.job.round


@pytest.fixture
def sites(peers, name):
    def sites(epochs, stop_after=(None,) * 3, **keywords):
        followers = [Follower(name, samples=1, dir=p.dir, peers=3, **keywords) for p in peers]
        return set(together(fit, followers, epochs, stop_after))

    return sites


@pytest.mark.parametrize(
    ("secure", "stop_after", "last"),
    [(False, [2, 2, 2], 2), (False, [2, 3, None], 5), (True, [2, None, None], 2)],
)
@pytest.mark.parametrize("overlap", [False, True])
def test_sites_that_are_stopped_early_end_alike(sites, secure, stop_after, last, overlap):
    assert sites([5] * 3, stop_after, secure=secure, overlap=overlap) == {(last, last)}


@pytest.mark.parametrize("secure", [False, True])
def test_a_script_goes_on_only_if_it_has_more_epochs(sites, secure):
    assert sites([2] * 3, secure=secure) == sites([2] * 3, secure=secure) == {(2, 2)}
    assert sites([4] * 3, secure=secure) == {(4, 4)}


@pytest.mark.parametrize("mode", [{}, {"overlap": True}, {"select": 2}, {"buffer": 2}])
def test_the_jobs_last_round_ends_the_training(sites, mode):
    [(_, last)] = sites([50] * 3, rounds=4, **mode)
    assert last == 4
