"""Goodbyes, crashes, calls that are cut short and forks, as a training program meets them."""

import signal

import numpy as np
import pytest

import p2pnode
from harness import PATIENCE, Peer, eventually, read_until, together

PEERS = 2

# Trains four rounds. In round 2 it runs the statement that it is given.
SITE = """
import contextlib, os, signal, sys, numpy as np, p2pnode
name, folder, bootstrap, style, statement = sys.argv[1:]
model = {"w": np.zeros(2)}
job = p2pnode.join(name, model, dir=folder, bootstrap=bootstrap or None)
with job if style == "with" else contextlib.nullcontext():
    for number in job.rounds(4):
        if number == 2:
            if statement == "break":
                break
            exec(statement)
        model["w"] += 1
        print(number, len(job.average(model, 1).contributors))
"""
SIGKILL = "os.kill(os.getpid(), signal.SIGKILL)"


@pytest.fixture
def sites(peers, name, python, tmp_path):
    """Starts a site that stays, and returns it with a function that starts the other."""

    def sites(peer):
        if peer == "running":
            folders, addr = [p.dir for p in peers], ""
        else:
            folders = [tmp_path / "stays", tmp_path / "ends"]
        stays = python("-c", SITE, name, folders[0], "", "with", "pass")
        if peer == "started":
            addr = read_until(stays.stderr, "bootstrap=").split('"')[1]
        return stays, lambda *ending: python("-c", SITE, name, folders[1], addr, *ending)

    return sites


@pytest.mark.parametrize(
    ("peer", "style", "statement"),
    [
        ("started", "with", SIGKILL),
        ("running", "with", SIGKILL),
        ("started", "with", "1 / 0"),
        ("running", "with", "raise KeyboardInterrupt"),
        ("running", "with", "sys.exit(3)"),
        ("started", "bare", "1 / 0"),
        ("running", "bare", "1 / 0"),
    ],
)
def test_a_site_that_crashes_is_waited_for_and_resumes(sites, peer, style, statement):
    stays, other = sites(peer)
    crashed = other(style, statement)
    assert crashed.communicate(timeout=PATIENCE)[0] == "1 2\n"
    assert crashed.returncode != 0
    read_until(stays.stderr, "a quorum: 1 of 2")

    again = other(style, "pass")
    assert again.communicate(timeout=PATIENCE)[0] == "2 2\n3 2\n4 2\n"
    assert stays.communicate(timeout=PATIENCE)[0] == "1 2\n2 2\n3 2\n4 2\n"


@pytest.mark.parametrize(
    ("peer", "style", "statement"),
    [
        ("started", "with", "break"),
        ("running", "with", "sys.exit(0)"),
        ("running", "bare", "job.close(); 1 / 0"),
        ("started", "bare", "break"),
        ("running", "bare", "break"),
    ],
)
def test_a_site_that_says_goodbye_is_not_waited_for(sites, peer, style, statement):
    stays, other = sites(peer)
    other(style, statement)
    out, err = stays.communicate(timeout=PATIENCE)
    assert out == "1 2\n2 1\n3 1\n4 1\n"
    assert err.count("one contributor") == 1, err


@pytest.mark.parametrize("cause", ["signal", "standard input"])
def test_only_a_signal_has_a_stopping_peer_say_goodbye(peers, name, tmp_path, cause):
    ends = Peer(tmp_path / "ends", "--bootstrap", peers[0].addr)
    stays, left = together(
        lambda p: p2pnode.join(name, {"w": np.zeros(2)}, dir=p.dir), [peers[0], ends]
    )
    with stays, left:
        if cause == "signal":
            ends.process.send_signal(signal.SIGTERM)
            ends.process.wait(PATIENCE)
        ends.stop()
        if cause == "signal":
            assert stays.average({"w": np.ones(2)}, 1).round == 1
        else:
            eventually("it waits", lambda: "a quorum: 1 of 2" in peers[0].job(name)["waiting"])


def test_a_result_that_was_never_loaded_is_given_again(peers, name, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    model = {"w": np.zeros(2)}
    with p2pnode.join(name, model, dir=peers[0].dir, peers=1, rounds=2) as job:
        for number in (1, 2):
            with monkeypatch.context() as patch:
                patch.setattr("p2pnode._files.Arrival._index", interrupted)
                with pytest.raises(KeyboardInterrupt):
                    job.average(model, 1)
            result = job.average(model, 1)
            assert (result.round, result.included) == (number, True)


def test_a_site_that_loses_its_rounds_is_warned(name, tmp_path):
    first = Peer(tmp_path / "first", "--static")
    second = Peer(tmp_path / "second", "--static")
    second.ask("connect", first.addr)
    models = [{"w": np.zeros(2)}, {"w": np.ones(2)}]
    winner, loser = together(
        lambda p, m: p2pnode.join(name, m, dir=p.dir, min_peers=1), [first, second], models
    )
    with winner, loser:
        second.ask("disconnect", first.id)
        assert not loser.average(models[1], 1).forked
        for _ in range(3):
            won = winner.average(models[0], 1)
        second.ask("connect", first.addr)
        eventually("the longer history wins", lambda: second.job(name)["hash"] == won.hash)
        with pytest.warns(RuntimeWarning, match="rounds of this side are lost"):
            assert loser.average(models[1], 1).forked
    together(Peer.stop, [first, second])
