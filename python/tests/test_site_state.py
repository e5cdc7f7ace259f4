"""A site's own state, across crashes."""

import numpy as np
import pytest

import p2pnode
from harness import together

PEERS = 2


class Counter:
    def __init__(self):
        self.steps = 0

    def state_dict(self):
        return {"history": [(1.0, 0.1, self.steps)]}

    def load_state_dict(self, state):
        self.steps = state["history"][0][2]


def fresh():
    return {"optimizer": Counter(), "accountant": Counter(), "best": None}


@pytest.fixture
def join(peers, name):
    def join(own, model=None, **keywords):
        model = model or {"w": np.zeros(1)}
        return p2pnode.join(name, model, dir=peers[0].dir, peers=1, site_state=own, **keywords)

    return join


def train(own):
    own["optimizer"].steps += 1
    own["accountant"].steps += 1


def test_a_round_that_is_trained_again_takes_back_all_but_the_accountant(join):
    own, model = fresh(), {"w": np.zeros(1), "head": np.zeros(1)}
    with join(own, model, local="head") as job:
        for number in job.rounds(2):
            train(own)
            model["head"] += 1
            job.average(model, 1)
            own["best"] = number
        train(own)
        model["w"][0] = np.nan
        with pytest.raises(p2pnode.BadUpdateError):
            job.average(model, 1)

    own, model = fresh(), {"w": np.zeros(1), "head": np.zeros(1)}
    join(own, model, local="head").close()
    assert (own["optimizer"].steps, own["best"], model["head"]) == (2, 2, 2)
    assert own["accountant"].steps == 3

    own["accountant"].steps = 9
    join(own).close()
    assert own["accountant"].steps == 9


def test_the_state_stays_in_a_few_private_files_of_its_site(peers, name):
    secret = b"only this site knows"

    def site(peer, own):
        model = {"w": np.zeros(1)}
        with p2pnode.join(name, model, dir=peer.dir, site_state=own) as job:
            for _ in job.rounds(4):
                job.average(model, 1)

    together(site, peers, [{"note": secret}, None])
    files = [path for peer in peers for path in peer.dir.rglob("*") if path.is_file()]
    holding = [path for path in files if path.exists() and secret in path.read_bytes()]
    assert sorted(path.name for path in holding) == ["3", "4"]
    assert {path.parents[1] for path in holding} == {peers[0].dir / "site-state"}
    assert {path.stat().st_mode & 0o777 for path in holding} == {0o600}


def test_a_file_that_is_damaged_or_newer_is_not_passed_over(join, peers):
    with join(fresh()) as job:
        folder = peers[0].dir / "site-state" / job.average(job.model, 1).manifest["job_id"]
    path = folder / "accountants"
    whole = path.read_bytes()
    assert whole.startswith(b"p2pnode site state 1 ")
    for content, words in [
        (b"", "damaged"),
        (whole[:-1], "damaged"),
        (whole[:-2] + b"??", "damaged"),
        (whole.replace(b"state 1", b"state 2"), "upgrade"),
    ]:
        path.write_bytes(content)
        with pytest.raises(p2pnode.Error, match=f"accountants .*{words}"):
            join(fresh())


def test_resuming_without_state_gives_a_warning(join):
    with join(None) as job:
        job.average(job.model, 1)
    with pytest.warns(RuntimeWarning, match="no state saved"):
        join(fresh()).close()


def test_an_object_that_could_not_be_restored_is_refused(join):
    with pytest.raises(TypeError, match=r"site_state\['engine'\] is a object"):
        join({"engine": object()})
