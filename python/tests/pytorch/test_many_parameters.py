"""A module of so many tensors that the package keeps its view of them from round to round."""

import pytest
import torch

import p2pnode
from harness import together
from p2pnode import Job, _sharing

PEERS = 2


def many():
    model = torch.nn.ModuleList(torch.nn.Linear(3, 2) for _ in range(_sharing._MANY // 2))
    model[1].to(torch.bfloat16)
    model[2].weight.data = torch.zeros(3, 2).T
    return model


def test_each_round_sees_the_tensors_that_the_module_has_then(join_all):
    models = [many(), many()]
    jobs = join_all(models)
    assert all(job._sharing._pinned for job in jobs)
    for number in (1, 2, 3):
        if number == 2:
            models[0][5].weight.data = torch.zeros(2, 3)
        elif number == 3:
            models[1][6].bias = torch.nn.Parameter(torch.zeros(2))
        for factor, model in zip((1, 3), models, strict=True):
            for parameter in model.parameters():
                parameter.data.fill_(factor * number)
        together(Job.average, jobs, models, [1, 1])
        assert all((it == 2 * number).all() for model in models for it in model.parameters())


def test_autograd_learns_that_a_round_has_changed_a_weight(peers, name):
    model = many()
    with p2pnode.join(name, model, dir=peers[0].dir, peers=1) as job:
        loss = model[0](torch.ones(1, 3, requires_grad=True)).sum()
        job.average(model, 1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
