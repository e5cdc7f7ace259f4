"""Dicts of NumPy arrays, averaged by real peers."""

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import p2pnode
from harness import PATIENCE, background, together
from p2pnode import Job


def f32(*values):
    return np.array(values, np.float32)


@pytest.fixture
def average(join_all):
    """Joins with the models, puts their own values back, and runs one round."""

    def average(models, samples, **keywords):
        saved = [{key: np.array(value) for key, value in model.items()} for model in models]
        jobs = join_all(models, **keywords)
        for model, values in zip(models, saved, strict=True):
            for key, value in values.items():
                model[key][...] = value
        return together(Job.average, jobs, models, samples)

    return average


def test_the_mean_is_weighted_and_lands_in_place(average, peers):
    arrays = [f32(1, 2), f32(3, 4)]
    results = average([{"w": array} for array in arrays], [10, 30])
    for array, result in zip(arrays, results, strict=True):
        assert_array_equal(array, f32(2.5, 3.5), strict=True)
        assert (result.round, result.samples, result.included) == (1, 40, True)
        assert result.contributors == {peers[0].id: 10, peers[1].id: 30}
    assert results[0].hash == results[1].hash == results[0].manifest["hash"]


def test_joining_loads_one_start(join_all):
    models = [{"w": f32(i, i)} for i in (1, 2, 3)]
    jobs = join_all(models)
    assert len({model["w"].tobytes() for model in models}) == 1
    assert models[0]["w"][0] in (1, 2, 3)
    assert sorted(job.rank for job in jobs) == [0, 1, 2]
    assert {(job.round, job.size, job.resumed) for job in jobs} == {(0, 3, False)}


@pytest.mark.parametrize("as_file", [False, True])
def test_weights_given_on_purpose_are_the_start(peers, name, tmp_path, as_file):
    models, init = [{"w": f32(1)}, {"w": f32(2)}, {"w": f32(7)}], True
    if as_file:
        init = tmp_path / "start.safetensors"
        safetensors.numpy.save_file({"w": f32(7), "unused": f32(0)}, init)
        models[2]["w"][0] = 3

    def join(peer, model, init):
        return p2pnode.join(name, model, dir=peer.dir, peers=3, init=init)

    together(Job.close, together(join, peers, models, [False, False, init]))
    assert [model["w"][0] for model in models] == [7, 7, 7]


@pytest.mark.filterwarnings("ignore:'i1' took the sites' maximum")
def test_dtypes_and_shapes_come_back_as_they_went(average):
    def model(value, order):
        arrays = {t: np.full(3, value, t) for t in ("f2", "f4", "f8", "i1", "u2", "i4", "u8")}
        arrays |= {str(s): np.full(s, value, "f4") for s in [(), (1,), (0,), (3, 0)]}
        arrays |= {"bool": np.array([value == 1, False]), "huge": np.array(2**53 + 1)}
        return dict(list(arrays.items())[::order])

    models = [model(1, 1), model(3, -1)]
    average(models, [60_000, 60_000])
    for key, array in model(2, 1).items():
        want = model(3, 1)[key] if array.dtype.kind in "iu" else array
        want = np.array([True, False]) if key == "bool" else want
        for got in models:
            assert_array_equal(got[key], want, strict=True)


def test_memory_order_does_not_change_the_values(average):
    grid = np.arange(12, dtype=np.float32).reshape(3, 4)
    backing = np.full((6, 8), -1, np.float32)
    odd = {
        "transposed": np.zeros((4, 3), np.float32).T,
        "fortran": np.zeros((3, 4), np.float32, order="F"),
        "strided": backing[::2, ::2],
        "reversed": np.zeros((3, 4), np.float32)[::-1, ::-1],
        "big-endian": np.zeros((3, 4), ">f4"),
    }
    for array in odd.values():
        array[...] = grid
    plain = {key: 3 * grid for key in odd}
    average([odd, plain], [1, 1])
    for key in odd:
        assert_array_equal(odd[key], 2 * grid)
        assert_array_equal(plain[key], 2 * grid)
    assert (backing[1::2] == -1).all()


def test_tied_arrays_stay_tied_and_travel_once(average, peers, name, tmp_path):
    a, b = f32(1, 2), f32(3, 4)
    models = [{"embed": a, "head": a}, {"head": b, "embed": b[:]}]
    average(models, [1, 1])
    for model in models:
        assert np.shares_memory(model["embed"], model["head"])
        assert_array_equal(model["head"], f32(2, 3))
    peers[0].ask("model", "--job", name, "-o", tmp_path / "model")
    assert list(safetensors.numpy.load_file(tmp_path / "model")) == ["embed"]


def test_scalars_and_read_only_arrays_are_replaced(join_all):
    def model(value):
        return {"scalar": np.float32(value), "fixed": np.frombuffer(f32(value).tobytes(), "f4")}

    jobs = join_all([model(0), model(0)])
    models = [model(1), model(3)]
    together(Job.average, jobs, models, [1, 1])
    assert models == [model(2), model(2)]
    assert isinstance(models[0]["scalar"], np.float32)


def test_local_tensors_never_leave(average, peers, name, tmp_path):
    models = [{"w": f32(1), "head.w": f32(5)}, {"w": f32(3), "head.w": f32(6, 7)}]
    average(models, [1, 1], local="head.*")
    assert [m["w"].tolist() for m in models] == [[2], [2]]
    assert [m["head.w"].tolist() for m in models] == [[5], [6, 7]]
    peers[0].ask("model", "--job", name, "-o", tmp_path / "model")
    assert list(safetensors.numpy.load_file(tmp_path / "model")) == ["w"]


def test_frozen_tensors_are_shared_once(join_all, peers, monkeypatch):
    models = [{"base": np.full(1_000_000, i, "f4"), "adapter": f32(0)} for i in (1, 2)]
    with pytest.warns(RuntimeWarning, match="frozen 'base' differed"):
        jobs = join_all(models, frozen="base")
    assert_array_equal(models[0]["base"], models[1]["base"])

    lengths = []
    exchange = p2pnode._link.Link.exchange

    def measure(link, step, query, body, held, forms, arrived):
        report = exchange(link, step, query, body, held, forms, arrived)
        lengths.extend([body.size, arrived._file.seek(0, 2)])
        return report

    monkeypatch.setattr(p2pnode._link.Link, "exchange", measure)
    before = peers[0].ask("status")["bytes_sent"]
    models[0]["adapter"][0], models[1]["adapter"][0] = 1, 3
    together(Job.average, jobs, models, [1, 1])
    assert [model["adapter"][0] for model in models] == [2, 2]
    assert len(lengths) == 4
    assert max(lengths) < 4000
    assert peers[0].ask("status")["bytes_sent"] - before < models[0]["base"].nbytes / 10


def test_metrics_come_back_as_their_weighted_mean(join_all):
    models = [{"w": f32(0)}, {"w": f32(0)}]
    metrics = [{"loss": 1.0, "top 5&more": np.float32(0)}, {"loss": 3.0, "top 5&more": 1e20}]
    for result in together(Job.average, join_all(models), models, [10, 30], metrics):
        assert result.metrics == pytest.approx({"loss": 2.5, "top 5&more": 7.5e19})


def test_no_samples_only_receives(average):
    models = [{"w": f32(1)}, {"w": f32(9)}]
    average(models, [0, 5])
    assert [model["w"][0] for model in models] == [9, 9]


def test_a_round_without_samples_fails_and_changes_nothing(join_all):
    jobs = join_all([{"w": f32(0)}, {"w": f32(0)}])
    models = [{"w": f32(1)}, {"w": f32(9)}]
    for future in [background(job.average, m, 0) for job, m in zip(jobs, models, strict=True)]:
        assert future.exception(PATIENCE).code == "no_samples"
    assert [model["w"][0] for model in models] == [1, 9]


@pytest.mark.parametrize(
    ("update", "samples", "kind", "words"),
    [
        ({"w": f32(np.nan, 0)}, 1, p2pnode.BadUpdateError, '"w".*NaN'),
        ({"w": f32(np.inf, 0)}, 1, p2pnode.BadUpdateError, '"w".*infinit'),
        ({"w": f32(0, 0)}, -1, p2pnode.BadUpdateError, "-1"),
        ({"w": f32(0, 0, 0)}, 1, p2pnode.MismatchError, r'"w".*\[3\]'),
        ({"w": np.zeros(2)}, 1, p2pnode.MismatchError, '"w".*F64'),
    ],
)
def test_a_refused_update_says_why_and_harms_nobody(join_all, update, samples, kind, words):
    jobs = join_all([{"w": f32(0, 0)}, {"w": f32(0, 0)}])
    with pytest.raises(kind, match=words):
        jobs[0].average(update, samples)
    models = [{"w": f32(1, 2)}, {"w": f32(3, 4)}]
    together(Job.average, jobs, models, [1, 1])
    assert_array_equal(models[0]["w"], f32(2, 3))


@pytest.mark.parametrize(
    ("model", "keywords", "kind", "words"),
    [
        (f32(1), {}, TypeError, "not a ndarray"),
        ({"w": [1.0]}, {}, TypeError, "'w/0' is a float"),
        ({"w": np.zeros(1, "M8[s]")}, {}, TypeError, r"datetime64.*local=\['w'\]"),
        ({0.5: f32(1)}, {}, TypeError, "0.5 cannot name a tensor"),
        ({"a": {"b": f32(1)}, "a/b": f32(1)}, {}, TypeError, "both be called 'a/b'"),
        ({}, {}, ValueError, "nothing to average"),
        ({"head.w": f32(1)}, {"local": "haed.*"}, ValueError, "matches no tensor.*head.w"),
        ({"w": f32(1)}, {"init": __file__}, ValueError, "not a safetensors file"),
    ],
)
def test_an_unusable_model_is_refused_before_a_peer_starts(model, keywords, kind, words):
    with pytest.raises(kind, match=words):
        p2pnode.join("job", model, binary="never looked for", **keywords)
