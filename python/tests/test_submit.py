"""Rounds that run while the sites train on."""

import numpy as np
import pytest

import p2pnode
from harness import eventually, together
from p2pnode._pending import _add_change


def test_progress_stays_on_top_of_the_round(join_all):
    def model():
        return {
            "w": np.zeros(2, "f4"),
            "half": np.zeros(1, "f2"),
            "mask": np.array([-np.inf, 0]),
            "bn.running_var": np.ones(1),
            "steps": np.zeros(1, "i8"),
            "idle": np.zeros(1, "i8"),
        }

    a, b = model(), model()
    first, second = join_all([a, b])
    a["w"] += 2
    a["bn.running_var"][:] = 9
    pending = first.submit(a, samples=1)
    for name in ("w", "half", "mask", "steps"):
        a[name] += 1
    a["bn.running_var"][:] = 0.5
    assert not pending.done()
    with pytest.raises(RuntimeError, match=r"call pending.result\(model\) before sum"):
        first.sum({"n": 1})

    b["w"] += 10
    b["idle"] += 7
    second.average(b, samples=1)
    assert b["w"].tolist() == [6, 6], "the round saw what came after the offer"
    eventually("the round is done", pending.done)
    assert first.round == 0
    with pytest.raises(p2pnode.MismatchError, match="another model"):
        pending.result(a | {"w": np.zeros(3, "f4")})
    result = pending.result(a)
    assert (result.round, result.included, first.round) == (1, True, 1)
    assert pending.result(a) is result
    assert {name: values.tolist() for name, values in a.items()} == {
        "w": [7, 7],
        "half": [1],
        "mask": [-np.inf, 1],
        "bn.running_var": [0.5],
        "steps": [1],
        "idle": [7],
    }


def within_the_pass(job, model, step):
    model["w"] += step
    for _ in job.rounds(4):
        pending = job.submit(model, samples=1)
        model["w"] += step
        pending.result(model)


def in_the_next_pass(job, model, step):
    pending, numbers = None, []
    for number in job.rounds(4):
        numbers.append(number)
        model["w"] += step
        if pending:
            pending.result(model)
        pending = job.submit(model, samples=1)
    assert numbers == [1, 2, 3, 4]
    assert pending.result(model).round == 4


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("loop", [within_the_pass, in_the_next_pass])
def test_no_progress_is_lost_and_all_end_with_one_model(join_all, loop, secure):
    models = [{"w": np.zeros(1)} for _ in range(3)]
    jobs = join_all(models, secure=secure)
    together(loop, jobs, models, [1, 2, 6])
    assert models[0]["w"] == models[1]["w"] == models[2]["w"] == pytest.approx(4 * 3)
    assert [job.round for job in jobs] == [4] * 3


def test_a_job_that_one_site_finishes_ends_with_one_model(join_all):
    def loop(job, model, step):
        for number in job.rounds(9):
            pending = job.submit(model, samples=1)
            model["w"] += step
            pending.result(model)
            if number == 2 and step == 1:
                job.finish()

    models = [{"w": np.zeros(1)} for _ in range(2)]
    together(loop, join_all(models), models, [1, 3])
    assert models[0]["w"] == models[1]["w"] == 2


def test_a_result_can_be_asked_for_again_after_a_time_out(peers, name):
    a, b = {"w": np.zeros(1)}, {"w": np.zeros(1)}
    first, second = together(
        lambda peer, model, timeout: p2pnode.join(name, model, dir=peer.dir, timeout=timeout),
        peers[:2],
        [a, b],
        [2, None],
    )
    with first, second:
        a["w"] += 2
        pending = first.submit(a, samples=1)
        a["w"] += 10
        with pytest.raises(p2pnode.WaitTimeoutError):
            pending.result(a)
        assert a["w"] == 12
        together(lambda call: call(), [lambda: pending.result(a), lambda: second.average(b, 1)])
        assert (a["w"], b["w"]) == (11, 1)


def test_tensors_that_share_memory_gain_their_progress_once(join_all):
    def model():
        w = np.zeros((2, 3))
        return {"enc": w, "dec": w.T, "row": w[1], "end": w[1, 2:]}

    a, b = model(), model()
    first, second = join_all([a, b])
    a["enc"] += 1
    pending = first.submit(a, samples=1)
    a["enc"] += 1
    b["enc"] += 9
    second.average(b, samples=1)
    pending.result(a)
    assert a["enc"].tolist() == [[6, 6, 6], [6, 6, 6]]


def test_selection_is_refused(join_all):
    models = [{"w": np.zeros(1)} for _ in range(2)]
    with pytest.raises(ValueError, match="use average"):
        join_all(models, select=1)[0].submit(models[0], samples=1)


def test_bf16_rounds_to_the_nearest_and_ties_to_even():
    def bf16(*values):
        return (np.array(values, "f4").view("u4") >> 16).astype("u2")

    values = bf16(256, 258, 256, -np.inf, 1)
    _add_change(values, bf16(0, 0, 0, -np.inf, 0), bf16(1, 1, 1.5, -np.inf, np.nan))
    assert values.tolist() == bf16(256, 260, 258, -np.inf, np.nan).tolist()
