"""Numbers that are added over the sites."""

import signal
from fractions import Fraction

import numpy as np
import pytest

import p2pnode
from harness import PATIENCE, background, eventually, read_until, together


def models(count=3):
    return [{"w": np.zeros(2)} for _ in range(count)]


@pytest.mark.parametrize("every_site", [False, True])
def test_totals_are_the_exact_sums_rounded_once(join_all, peers, every_site):
    jobs = join_all(models(), rounds=1)
    random = np.random.default_rng(1)
    arrays = random.normal(size=(3, 4, 50)) * 10.0 ** random.integers(-20, 20, (3, 4, 50))
    exact = [[float(sum(map(Fraction, x))) for x in row] for row in arrays.transpose(1, 2, 0)]

    def add(job, i):
        values = {
            "xtx": np.asfortranarray(arrays[i]),
            "events": [2**62, 1, -3][i],
            "cancels": [1e300, 1e-300, -1e300][i],
            "loss": [0, 0.5, np.float32(0.25)][i],  # sum([]) is the integer 0
            "counts": np.full(2, 200, np.uint8),
            "listed": [[1, 2], [3, i]],
            "any": i > 0,
        }
        return job.sum(values, every_site=every_site)

    before = together(add, jobs, range(3))
    together(lambda job: job.average({"w": np.ones(2)}, 1), jobs)
    for total in before + together(add, jobs, range(3)):
        assert total.pop("xtx").tolist() == exact
        assert repr(total.pop("counts").tolist()) == "[600, 600]"
        assert total.pop("listed").tolist() == [[3, 6], [9, 3]]
        assert repr(total) == repr({"events": 2**62 - 2, "cancels": 1e-300, "loss": 0.75, "any": 2})
        assert total.included
        assert set(total.contributors) == {peer.id for peer in peers}
    assert (jobs[0].round, jobs[0].state) == (1, "finished")


def test_what_cannot_be_summed_is_named_and_does_not_count(join_all):
    jobs = join_all(models(2))
    for error, words, value in [
        (TypeError, "'x' is of type str", "1"),
        (TypeError, "'x' is of type NoneType", None),
        (TypeError, "'x' is of type complex128", np.zeros(1, complex)),
        (TypeError, "masked", np.ma.array([1, 2], mask=[0, 1])),
        (ValueError, "'x' is not an array", [[1], [1, 2]]),
        (ValueError, "beyond a signed", 2**64),
        (ValueError, "beyond a signed", [2**63, -1]),
        (p2pnode.BadUpdateError, "beyond a signed", 2**63),
        (p2pnode.BadUpdateError, 'element 1 of "x" is NaN', [0, np.nan]),
    ]:
        with pytest.raises(error, match=words):
            jobs[0].sum({"x": value})
    with pytest.raises(TypeError, match="takes a dict"):
        jobs[0].sum(3)

    def differ(job, name):
        with pytest.raises(p2pnode.MismatchError, match=r'"[ab]" is a number on .* and missing on'):
            job.sum({name: 1})
        return job.sum({"n": 1})

    assert together(differ, jobs, "ab") == [{"n": 2}] * 2
    offer = background(jobs[0].average, {"w": np.ones(2)}, 1)
    with pytest.raises(p2pnode.MissedError, match="went on without sum 3 after round 0"):
        jobs[1].sum({"n": 1})
    assert jobs[1].average({"w": np.ones(2)}, 1) == offer.result(PATIENCE)


SITE = """
import signal, sys, numpy as np, p2pnode
signal.signal(signal.SIGINT, signal.default_int_handler)
with p2pnode.join(sys.argv[1], {"w": np.zeros(2)}, dir=sys.argv[2], peers=2) as job:
    for i in range(3):
        try:
            total = job.sum({"n": i}, every_site=True)
        except KeyboardInterrupt:
            print("interrupted")
            total = job.sum({"n": i}, every_site=True)
        print("total", total["n"])
"""


def test_a_site_that_is_interrupted_or_killed_makes_its_sums_again(peers, name, python):
    site = python("-c", SITE, name, peers[1].dir)
    with p2pnode.join(name, models()[0], dir=peers[0].dir, peers=2) as job:
        assert job.sum({"n": 10}, every_site=True) == {"n": 10}
        eventually("the site waits", lambda: "sum 2 " in peers[1].job(name)["waiting"])
        site.send_signal(signal.SIGINT)
        read_until(site.stdout, "interrupted")
        assert job.sum({"n": 20}, every_site=True) == {"n": 21}
        read_until(site.stdout, "total 21")
        site.kill()
        eventually("the site is gone", lambda: not peers[1].job(name)["trainer"])
        site = python("-c", SITE, name, peers[1].dir)
        assert job.sum({"n": 30}, every_site=True) == {"n": 32}
        assert site.communicate(timeout=PATIENCE)[0] == "total 10\ntotal 21\ntotal 32\n"
