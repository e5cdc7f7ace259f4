"""The peer that the package starts, or finds."""

import inspect
import json
import os
import re
import shutil
import signal
import socket
import stat
import subprocess

import numpy as np
import pytest

import p2pnode
from harness import PATIENCE, Peer, background, eventually, read_until


def model():
    return {"w": np.zeros(2)}


def api(folder):
    return json.loads((folder / "api.json").read_text())


def listening(found):
    host, port = found["url"].removeprefix("http://").split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def test_a_started_peer_stops_with_the_job_and_resumes_it(tmp_path, capsys):
    weights = model()
    with p2pnode.join("study", weights, dir=tmp_path, peers=1) as job:
        pid = api(tmp_path)["pid"]
        assert stat.S_IMODE((tmp_path / "api.json").stat().st_mode) == 0o600
        weights["w"] += 5
        job.average(weights, 1)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    assert 'bootstrap="/ip4/127.0.0.1/' in capsys.readouterr().err

    weights = model()
    with p2pnode.join("study", weights, dir=tmp_path, peers=1) as job:
        assert (job.resumed, job.round, weights["w"][0]) == (True, 1, 5)
    assert "resumed after round 1" in capsys.readouterr().err


def test_a_started_peer_stops_when_joining_fails(tmp_path):
    with pytest.raises(p2pnode.WaitTimeoutError):
        p2pnode.join("study", model(), dir=tmp_path, timeout="100ms")
    assert not (tmp_path / "api.json").exists()


@pytest.mark.parametrize("ending", ["sigkill", "exit without close"])
def test_a_started_peer_does_not_outlive_the_program(tmp_path, python, ending):
    script = """
import os, sys, numpy as np, p2pnode
job = p2pnode.join("study", {"w": np.zeros(2)}, dir=sys.argv[1], peers=1)
if sys.argv[2] != "sigkill" or os.fork() == 0:
    print("joined")
sys.stdin.read()
"""
    trainer = python("-c", script, tmp_path, ending)
    read_until(trainer.stdout, "joined")
    found = api(tmp_path)
    assert listening(found)
    if ending == "sigkill":
        trainer.kill()
        eventually("the peer stops", lambda: not listening(found))
        eventually("it has tidied up", lambda: not (tmp_path / "api.json").exists())
    else:
        trainer.communicate(timeout=PATIENCE)
        with pytest.raises(ProcessLookupError):
            os.kill(found["pid"], 0)


def test_a_running_peer_is_used_and_left_running(tmp_path, peers):
    peer = Peer(tmp_path / "peer")
    keywords = {"dir": peer.dir, "peers": 1, "bootstrap": peers[0].addr, "role": "site"}
    with pytest.warns(UserWarning, match="role= had no effect"):
        p2pnode.join("study", model(), binary="not needed", **keywords).close()
    assert peers[0].id in peer.ask("status")["neighbors"]
    peer.stop()


def test_a_peer_that_dies_in_a_wait_is_an_error_and_can_be_replaced(tmp_path):
    peer = Peer(tmp_path / "peer")
    waiting = background(lambda: p2pnode.join("study", model(), dir=peer.dir))
    eventually("the job waits", lambda: peer.job("study"))
    peer.process.send_signal(signal.SIGKILL)
    peer.stop()
    with pytest.raises(p2pnode.PeerError, match="lost the peer"):
        waiting.result(PATIENCE)
    with p2pnode.join("other", model(), dir=peer.dir, peers=1) as job:
        assert job.average(model(), 1).round == 1


def test_a_peer_that_cannot_start_gives_its_reason(tmp_path):
    with pytest.raises(p2pnode.PeerError, match=r"did not start.*missing\.key"):
        p2pnode.join("study", model(), dir=tmp_path, network_key=tmp_path / "missing.key")


def test_each_flag_of_a_peer_or_a_job_is_a_keyword():
    usage = subprocess.check_output([os.environ["P2PNODE_BIN"], "--help"], text=True)
    sections = "".join(re.findall(r"(?:Peer|Job) flags:\n.*?\n\n", usage, re.DOTALL))
    flags = {flag.replace("-", "_") for flag in re.findall(r"(?m)^ {6}--([a-z-]+)", sections)}
    set_by_the_package = {"job", "json", "log_format", "log_level", "stop_with_stdin"}
    assert (
        flags - inspect.signature(p2pnode.join).parameters.keys() - {"config"} == set_by_the_package
    )


def test_variables_for_the_built_in_learner_are_not_passed_on(tmp_path, monkeypatch):
    monkeypatch.setenv("P2PNODE_DATA", "no such file")
    monkeypatch.setenv("P2PNODE_DIR", str(tmp_path))
    with p2pnode.join("study", model(), peers=1):
        assert listening(api(tmp_path))


def test_the_program_is_found_on_path_or_missed_with_a_remedy(tmp_path, monkeypatch):
    binary = os.environ["P2PNODE_BIN"]
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("P2PNODE_BIN", str(tmp_path / "typo"))
    with pytest.raises(p2pnode.PeerError, match=r"P2PNODE_BIN names .*typo"):
        p2pnode.join("study", model())
    monkeypatch.delenv("P2PNODE_BIN")
    with pytest.raises(p2pnode.PeerError, match=r"not on PATH.*go install"):
        p2pnode.join("study", model())
    shutil.copy(binary, tmp_path / "p2pnode")
    with p2pnode.join("study", model(), peers=1) as job:
        assert job.size == 1
