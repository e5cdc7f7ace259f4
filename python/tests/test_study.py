"""The study file, names and secure jobs, from ``join``."""

import json
import os
import subprocess

import numpy as np
import pytest

import p2pnode
from harness import together


def test_a_study_file_names_the_sites_and_keeps_others_out(peers, name, tmp_path):
    basel, zurich, _ = peers
    text = f"sites:\n  basel: {basel.id}\n  zürich: {zurich.id}\n"
    files = [tmp_path / "utf-8.yaml", tmp_path / "utf-16.yaml"]
    for file in files:
        file.write_text(text, encoding=file.stem)

    def join(peer, file, **keywords):
        return p2pnode.join(name, {"w": np.zeros(1)}, dir=peer.dir, study=file, **keywords)

    with pytest.raises(p2pnode.WaitTimeoutError, match="not yet here: zürich"):
        join(basel, files[0], timeout=0.3)
    with pytest.raises(p2pnode.Error, match="is not among them"):
        join(peers[2], files[0])
    jobs = together(join, [basel, zurich], files)
    assert [job.size for job in jobs] == [2, 2]
    together(p2pnode.Job.close, jobs)

    files[0].write_text("site: 3\n")
    with pytest.raises(p2pnode.Error, match=r"study=: line 1: .*did you mean sites"):
        join(basel, files[0])


def test_a_peer_that_join_starts_has_its_name(name, tmp_path):
    with pytest.raises(p2pnode.PeerError, match=r"peer_name=.*must start with a letter"):
        p2pnode.join(name, {"w": np.zeros(1)}, dir=tmp_path, peers=1, peer_name="-x")
    with p2pnode.join(name, {"w": np.zeros(1)}, dir=tmp_path, peers=1, peer_name="zurich"):
        status = [os.environ["P2PNODE_BIN"], "status", "--json", "--dir", tmp_path]
        assert json.loads(subprocess.check_output(status))["name"] == "zurich"


def test_a_secure_job_waits_for_three_and_averages(peers, name):
    models = [{"w": np.zeros(2, np.float32)} for _ in peers]

    def train(peer, model, value):
        with p2pnode.join(name, model, dir=peer.dir, secure=True) as job:
            model["w"] += value
            result = job.average(model, samples=1, metrics={"loss": value})
            return job.size, result.metrics, peer.job(name)["secure"]

    assert together(train, peers, models, [1, 2, 6]) == [(3, {"loss": pytest.approx(3)}, True)] * 3
    assert [model["w"].tolist() for model in models] == [[3, 3]] * 3
    with pytest.raises(p2pnode.Error, match="secure= needs three"):
        p2pnode.join(f"{name}-of-two", models[0], dir=peers[0].dir, secure=True, peers=2)
