"""Modules whose state_dict() is not simply their tensors."""

import pytest
import torch
from torch import nn

import p2pnode
from harness import together
from p2pnode import Job


def average(jobs, models):
    return together(Job.average, jobs, models, [1] * len(jobs))


@torch.no_grad()
def fill(models, values=(0, 10)):
    for model, value in zip(models, values, strict=True):
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.fill_(value)


def copying(model):
    def copy(module, state, prefix, metadata):
        state.update({name: tensor.detach().clone() for name, tensor in state.items()})

    model.register_state_dict_post_hook(copy)
    return model


class Extra(nn.Linear):
    def __init__(self, extra):
        super().__init__(1, 1)
        self.extra = extra

    def get_extra_state(self):
        return self.extra.clone() if torch.is_tensor(self.extra) else self.extra

    def set_extra_state(self, state):
        self.extra = state


def test_copies_are_loaded_back(join_all):
    models = [copying(nn.Sequential(Extra(torch.zeros(1)), nn.Linear(1, 1))) for _ in range(2)]
    for model in models:
        model[1].weight = model[0].weight
    jobs = join_all(models)
    fill(models)
    models[1][0].extra += 10
    average(jobs, models)
    for model in models:
        assert [p.item() for p in model.parameters()] == [5, 5, 5]
        assert model[0].extra.item() == 5


def test_a_result_that_does_not_arrive_is_an_error(join_all):
    class Deaf(Extra):
        def set_extra_state(self, state):
            pass

    models = [Deaf(torch.zeros(1)), Deaf(torch.zeros(1))]
    jobs = join_all(models)
    models[1].extra += 10
    with pytest.raises(p2pnode.Error, match="'_extra_state' did not arrive"):
        average(jobs, models)


def test_wrappers_are_no_part_of_a_name(join_all):
    def model():
        return nn.ModuleDict({"module": nn.Linear(1, 1), "head": nn.Linear(1, 1)})

    models = [model(), nn.DataParallel(model()), torch.compile(model(), backend="eager")]
    models[1].module.head = torch.compile(models[1].module.head, backend="eager")
    jobs = join_all(models, local="head.bias")
    fill(models, (0, 3, 6))
    average(jobs, models)
    for own, wrapped in zip((0, 3, 6), models, strict=True):
        assert [p.item() for p in wrapped.parameters()] == [3, 3, 3, own]


def test_a_job_that_began_with_prefixes_and_a_sent_base_goes_on(peers, name):
    def model():
        torch.manual_seed(0)
        base = nn.Linear(1100, 1000).requires_grad_(False)
        return nn.DataParallel(nn.Sequential(base, nn.Linear(1, 1)))

    # A dict's names are taken as they are, which is how version 0.1 took a module's.
    old = dict(model().state_dict(keep_vars=True))
    with p2pnode.join(name, old, dir=peers[0].dir, peers=1, share_frozen=True) as job:
        old["module.1.bias"].data.fill_(7)
        job.average(old, 1)
    new = model()
    with p2pnode.join(name, new, dir=peers[0].dir, peers=1) as job:
        assert new.module[1].bias.item() == 7
        assert job.average(new, 1).round == 2


def test_inference_and_complex_tensors_are_averaged(join_all):
    models = [nn.Linear(1, 1, dtype=torch.complex64) for _ in range(2)]
    with torch.inference_mode():
        for model in models:
            model.register_buffer("cache", torch.zeros(1))
    jobs = join_all(models)
    fill(models, (0, 10 + 4j))
    with torch.inference_mode():
        models[1].cache.fill_(10)
    average(jobs, models)
    assert (models[0].weight.item(), models[0].cache.item()) == (5 + 2j, 5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Please use quant_min")
def test_quantization_aware_training_goes_on_after_joining(join_all):
    def model():
        plain = nn.Sequential(nn.Linear(3, 2))
        plain.qconfig = torch.ao.quantization.get_default_qat_qconfig("fbgemm")
        return torch.ao.quantization.prepare_qat(plain)

    models = [model(), model()]
    jobs = join_all(models)
    for _ in range(2):
        fill(models)
        for prepared in models:
            prepared(torch.randn(4, 3)).sum().backward()
        average(jobs, models)
        assert (models[0][0].weight == 5).all()


def based(dtype, value=1, size=4):
    model = nn.Linear(1, 1)
    model.base = nn.Parameter(torch.full((size,), value).to(dtype), requires_grad=False)
    return model


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda x: based(torch.float8_e4m3fn, x), "frozen base"),
        (lambda x: based(torch.uint8, x), "frozen base"),
        (lambda x: based(torch.float32, x, 1_100_000), "frozen base"),
        (lambda x: Extra({"scale": torch.tensor(x), "kind": "nf4"}), "extra state"),
    ],
)
def test_what_is_left_in_place_is_checked_to_be_equal(join_all, peers, name, make, words):
    models = [make(1), make(1)]
    jobs = join_all(models)
    fill(models)
    average(jobs, models)
    assert models[0].weight.item() == 5
    path = peers[0].dir.parent / "model"
    peers[0].ask("model", "--job", name, "-o", path)
    assert path.stat().st_size < 200
    assert b"base" not in path.read_bytes()
    with pytest.raises(p2pnode.MismatchError, match=words):
        p2pnode.join(name, make(2), dir=peers[2].dir)


def test_class_weights_are_not_replaced_silently(join_all):
    def model(weight):
        loss = nn.CrossEntropyLoss(weight=torch.tensor([1.0, weight]))
        return nn.ModuleDict({"net": nn.Linear(1, 2), "loss": loss})

    with pytest.warns(RuntimeWarning, match=r"'loss\.weight' differed.*local="):
        join_all([model(2), model(9)])
