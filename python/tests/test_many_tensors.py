"""A model of so many tensors that the package keeps its view of them from round to round."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import p2pnode
from harness import together
from p2pnode import Job, _sharing

PEERS = 2


def many(value):
    layers = [{"w": np.full((2, 3), value, "f4")} for _ in range(_sharing._MANY)]
    return {"layers": layers, "turned": np.full((3, 2), value, ">f8").T}


def fill(model, value):
    for array in (model["turned"], *(layer["w"] for layer in model["layers"])):
        array[...] = value + np.arange(6).reshape(2, 3)


def test_each_round_sees_the_tensors_that_the_model_has_then(join_all, monkeypatch):
    models, looks, look = [many(0), many(0)], [], _sharing.weights_of
    jobs = join_all(models)
    monkeypatch.setattr(_sharing, "weights_of", lambda *args: looks.append(1) or look(*args))
    for number in (1, 2, 3):
        if number == 3:
            assert looks == []
            models[0]["layers"][7]["w"] = np.empty((2, 3), "f4")
        fill(models[0], number)
        fill(models[1], 3 * number)
        together(Job.average, jobs, models, [1, 1])
        want = 2 * number + np.arange(6).reshape(2, 3)
        for model in models:
            assert_array_equal(model["turned"], want)
            assert all((layer["w"] == want).all() for layer in model["layers"])


def test_a_tensor_that_changes_its_form_in_place_is_refused(peers, name):
    model = many(0)
    with p2pnode.join(name, model, dir=peers[0].dir, peers=1) as job:
        job.average(model, 1)
        model["layers"][3]["w"].resize((3, 2), refcheck=False)
        with pytest.raises(p2pnode.MismatchError, match="layers/3/w"):
            job.average(model, 1)
