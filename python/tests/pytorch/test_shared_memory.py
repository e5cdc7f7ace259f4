"""Tensors that are views of one another."""

import torch


def test_progress_during_a_round_is_counted_once(join_all):
    def model():
        flat = torch.zeros(6)
        return {"flat": flat, "dec": flat.view(2, 3).T, "end": flat[5:]}

    a, b = model(), model()
    first, second = join_all([a, b])
    a["flat"] += 1
    pending = first.submit(a, samples=1)
    a["flat"] += 1
    b["flat"] += 9
    second.average(b, samples=1)
    pending.result(a)
    assert a["flat"].tolist() == [6] * 6
