"""Scoring the shared model, keeping the best round, and stopping together."""

import numpy as np
import pytest

import p2pnode
from harness import Peer, eventually, together


@pytest.mark.parametrize("secure", [False, True])
def test_sites_stop_at_one_round_and_load_the_best_after_a_restart(tmp_path, secure):
    def network():
        first = Peer(tmp_path / "0")
        return [first, *(Peer(tmp_path / i, "--bootstrap", first.addr) for i in "12")]

    def site(peer, target, held_out):
        model, own = {"w": np.zeros(1)}, {"best": np.inf}
        keywords = {"dir": peer.dir, "peers": 3, "secure": secure, "site_state": own}
        with p2pnode.join("early", model, **keywords) as job:
            for _ in job.rounds(100):
                model["w"] += 1
                job.average(model, samples=1)
                score = job.evaluate({"loss": (model["w"][0] - target) ** 2}, samples=held_out)
                if score["loss"] < own["best"]:
                    own["best"] = score["loss"]
                    job.keep(only=True)
                elif job.round - job.kept[-1] > 3:
                    job.finish()
            assert job.load(model) is model
            return job.round, job.kept, own["best"], model["w"][0]

    for _ in ("trained", "restarted"):
        peers = network()
        try:
            ends = together(site, peers, [1, 2, 5], [1, 2, 2])
            history = peers[0].ask("history", "--job", "early")
        finally:
            together(Peer.stop, peers)
        assert ends == [(7, (3,), pytest.approx(2.8), pytest.approx(3))] * 3
        assert len(set(ends)) == 1
        assert history[3]["evaluation"] == {"loss": ends[0][2]}


def test_one_site_ends_the_loops_of_all_and_keeps_a_round_for_them(peers, name):
    def site(peer, decides):
        model = {"w": np.zeros(1)}
        with p2pnode.join(name, model, dir=peer.dir) as job:
            for number in job.rounds(100):
                model["w"] += 1
                job.average(model, samples=1)
                if decides and number == 1:
                    assert job.keep() == 1
                if decides and number == 5:
                    eventually("the other waits", lambda: peer.job(name)["offered"])
                    job.finish()
            assert (job.round, model["w"][0]) == (5, 5)
            assert job.load(model, round=1)["w"] == 1
            with pytest.raises(p2pnode.FinishedError):
                job.average(model, samples=1)
            if not decides:
                with pytest.raises(p2pnode.Error, match="has kept no round"):
                    job.load(model)
            with pytest.raises(p2pnode.Error) as caught:
                job.load(model, round=99)
            assert caught.value.code == "not_kept"

    together(site, peers, [True, False])
