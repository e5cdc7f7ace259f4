"""Models that pass between a trainer and its peer in files."""

import errno
import os
import signal
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import p2pnode
from harness import together
from p2pnode import Job, _files, _trees

PEERS = 2
linux = pytest.mark.skipif(sys.platform != "linux", reason="files are named through /proc")


def model_of(value):
    return {"odd": np.full(3, value, "u1"), "w": np.full(400_000, value, "f4")}


@pytest.fixture
def bodies(monkeypatch):
    """The sizes of the updates that have gone through a socket."""
    sizes, request = [], p2pnode._client.Client.request

    def measure(client, method, path, body=None, *args, **keywords):
        if "/average" in path and body is not None:
            sizes.append(body.size)
        return request(client, method, path, body, *args, **keywords)

    monkeypatch.setattr(p2pnode._client.Client, "request", measure)
    return sizes


def average_twice(join_all):
    models = [model_of(0), model_of(0)]
    jobs = join_all(models)
    for number in (1, 2):
        models[0]["w"][:], models[1]["w"][:] = number, 3 * number
        together(Job.average, jobs, models, [1, 1])
        for model in models:
            assert_array_equal(model["w"], 2 * number)


@linux
@pytest.mark.parametrize("in_memory", [_files.IN_MEMORY, 0])
def test_no_update_goes_through_the_socket(join_all, bodies, monkeypatch, in_memory):
    monkeypatch.setattr(_files, "IN_MEMORY", in_memory)
    average_twice(join_all)
    assert bodies == []


@pytest.mark.parametrize("in_memory", [_files.IN_MEMORY, 0])
def test_a_peer_that_cannot_see_this_process_gets_bodies(join_all, bodies, monkeypatch, in_memory):
    class Elsewhere:
        """In another container, this process has another ID."""

        def __getattr__(self, name):
            return (lambda: 0) if name == "getpid" else getattr(os, name)

    monkeypatch.setattr(_files, "IN_MEMORY", in_memory)
    monkeypatch.setattr(_files, "os", Elsewhere())
    average_twice(join_all)
    assert len(bodies) == 4


def test_a_folder_that_cannot_be_written_to_leaves_models_in_memory(join_all, bodies, monkeypatch):
    def refuse(**_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(_files, "IN_MEMORY", 0)
    monkeypatch.setattr(_files.tempfile, "TemporaryFile", refuse)
    average_twice(join_all)
    assert len(bodies) == 4


def test_a_model_that_is_made_anew_shares_no_memory_with_a_checkpoint(peers, name):
    def fixed(value):
        array = np.full(400_000, value, "f4")
        array.flags.writeable = False
        return (array,)

    with p2pnode.join(name, fixed(0), dir=peers[0].dir, peers=1) as job:
        assert job.model[0][0] == 0
        first = job.average(fixed(1), 1).model
        for checkpoint in peers[0].dir.glob("jobs/*/*.safetensors"):
            if checkpoint.stem == job._report["manifest"]["hash"]:
                with checkpoint.open("r+b") as file:
                    file.write(bytes(1 << 20))
                break
        else:
            pytest.fail("the round has no checkpoint")
        assert_array_equal(first[0], 1)


def test_ctrl_c_lets_the_loading_of_a_result_finish(peers, name, monkeypatch, request):
    # A shell's background job ignores it.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    write, written = _trees.ArraySlot.write, []

    def interrupted(slot, data):
        if not written:
            signal.raise_signal(signal.SIGINT)
        write(slot, data)
        written.append(slot.name)

    model = model_of(0)
    with p2pnode.join(name, model, dir=peers[0].dir, peers=1) as job:
        monkeypatch.setattr(_trees.ArraySlot, "write", interrupted)
        with pytest.raises(KeyboardInterrupt):
            job.average(model, 1)
        assert (sorted(written), job.round) == (["odd", "w"], 1)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@linux
def test_a_checkpoint_that_goes_while_it_is_loaded_is_not_trusted(peers, name, monkeypatch):
    take = _files.Arrival.take

    def dropped(arrival, tensor):
        arrival._path.unlink(missing_ok=True)
        return take(arrival, tensor)

    model = model_of(0)
    with p2pnode.join(name, model, dir=peers[1].dir, peers=1) as job:
        monkeypatch.setattr(_files.Arrival, "take", dropped)
        with pytest.raises(p2pnode.PeerError, match="cannot be trusted"):
            job.average(model_of(1), 1)


def test_a_peer_past_its_budget_serves_a_whole_job(tmp_path, name):
    model = {"base": np.arange(17_000_000, dtype="f4"), "w": np.zeros(17_000_000, "f4")}
    keywords = {"peers": 1, "frozen": "base", "strategy": "fedavgm:lr=1,momentum=0"}
    with p2pnode.join(name, model, dir=tmp_path, memory="100MB", **keywords) as job:
        for number in job.rounds(2):
            model["w"] += number
            job.average(model, 1)
        assert_array_equal(model["w"], 3)
        assert_array_equal(job.load(model, 1)["w"], 1)
    model["base"][:] = 0
    with pytest.warns(RuntimeWarning, match="frozen 'base' differed"):
        p2pnode.join(name, model, dir=tmp_path, memory=100_000_000, **keywords).close()
    assert_array_equal(model["base"], np.arange(17_000_000, dtype="f4"))
    assert_array_equal(model["w"], 3)
