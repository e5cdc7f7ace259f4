"""PyTorch modules, averaged by real peers."""

import pytest
import torch
from torch import nn

import p2pnode
from harness import EXAMPLES, PATIENCE, background, read_until, together
from p2pnode import Job
from p2pnode._adapters import slots
from p2pnode._safetensors import Upload


@torch.no_grad()
def fill(module, value):
    for parameter in module.parameters():
        parameter.fill_(value)


def test_buffers_are_averaged_and_counters_take_the_maximum(join_all):
    models = [nn.BatchNorm1d(2), nn.BatchNorm1d(2)]
    jobs = join_all(models)
    for model, mean, count in zip(models, (0, 4), (5, 12), strict=True):
        model.running_mean.fill_(mean)
        model.num_batches_tracked.fill_(count)
    together(Job.average, jobs, models, [10, 30])
    for model in models:
        assert model.running_mean.tolist() == [3, 3]
        assert model.num_batches_tracked.tolist() == 12


def test_a_module_says_which_tensors_skip_the_outer_optimizer(join_all):
    models = [nn.Linear(1, 1), nn.Linear(1, 1)]
    for model in models:
        fill(model, 1)
        model.register_buffer("scale[0]", torch.ones(1))
    jobs = join_all(models, strategy="fedavgm:lr=2")
    for model in models:
        fill(model, 2)
        model.get_buffer("scale[0]").fill_(2)
    together(Job.average, jobs, models, [1, 1])
    assert (models[0].weight.item(), models[0].get_buffer("scale[0]").item()) == (3, 2)


def test_a_module_and_a_file_agree_on_the_buffers(peers, name, tmp_path):
    model, path = nn.BatchNorm1d(1), tmp_path / "model.safetensors"
    update = {key: torch.full_like(value, 3) for key, value in model.state_dict().items()}
    path.write_bytes(b"".join(Upload(slots(update))))
    flags = ["--job", name, "--strategy=fedavgm:lr=2", "--samples=1", path, "-o", path]
    verb = background(peers[1].ask, "average", *flags)
    with p2pnode.join(name, model, dir=peers[0].dir, strategy="fedavgm:lr=2", init=True) as job:
        assert job.average(model, 1).hash == verb.result(PATIENCE)["hash"]
    assert (model.weight.item(), model.running_var.item()) == (3, 2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_the_dtype_is_kept(join_all, dtype):
    models = [nn.Linear(3, 1, dtype=dtype), nn.Linear(3, 1, dtype=dtype)]
    jobs = join_all(models)
    fill(models[0], 1)
    fill(models[1], 3)
    together(Job.average, jobs, models, [60_000, 60_000])
    for model in models:
        torch.testing.assert_close(model.weight, torch.full((1, 3), 2, dtype=dtype), atol=0, rtol=0)


def test_tied_weights_stay_tied(join_all):
    def tied():
        model = nn.ModuleDict({"embed": nn.Embedding(5, 2), "head": nn.Linear(2, 5)})
        model.head.weight = model.embed.weight
        return model

    models = [tied(), tied()]
    jobs = join_all(models)
    fill(models[0], 1)
    fill(models[1], 3)
    together(Job.average, jobs, models, [1, 1])
    for model in models:
        assert model.head.weight is model.embed.weight
        assert (model.head.weight == 2).all()


def test_the_optimizer_keeps_working(join_all):
    models = [nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)]
    optimizer = torch.optim.SGD(models[0].parameters(), lr=1)
    jobs = join_all(models)
    fill(models[0], 1)
    fill(models[1], 3)
    together(Job.average, jobs, models, [1, 1])
    models[0](torch.tensor([0.5])).backward()
    optimizer.step()
    assert models[0].weight.item() == 1.5


def test_memory_layout_does_not_change_the_values(join_all):
    grid = torch.arange(24.0).reshape(1, 2, 3, 4)
    odd = {
        "channels_last": torch.zeros_like(grid, memory_format=torch.channels_last),
        "transposed": torch.zeros(1, 2, 4, 3).transpose(2, 3),
        "strided": torch.zeros(1, 2, 3, 8)[..., ::2],
        "one": torch.zeros(2, 2)[:1, 0],
        "expanded": torch.arange(3).expand(2, 3),
        "empty": torch.zeros(3, 0),
    }
    plain = {key: torch.zeros(value.shape, dtype=value.dtype) for key, value in odd.items()}
    jobs = join_all([odd, plain])
    odd["expanded"][0] = torch.arange(3)
    odd["one"].fill_(4)
    grids = ["channels_last", "transposed", "strided"]
    for key in grids:
        odd[key].copy_(grid)
        plain[key].copy_(3 * grid)
    together(Job.average, jobs, [odd, plain], [1, 1])
    for model in (odd, plain):
        assert all(torch.equal(model[key], 2 * grid) for key in grids)
        assert model["one"].tolist() == [2]
        assert model["expanded"].tolist() == [[0, 1, 2]] * 2
    assert odd["channels_last"].is_contiguous(memory_format=torch.channels_last)


def test_parameters_without_gradients_are_frozen(join_all, peers):
    def adapted():
        return nn.Sequential(nn.Linear(1000, 1000).requires_grad_(False), nn.Linear(1000, 1))

    models = [adapted(), adapted()]
    with pytest.warns(RuntimeWarning, match=r"frozen '0.bias' \(and 1 more\) differed"):
        jobs = join_all(models)
    assert torch.equal(models[0][0].weight, models[1][0].weight)
    fill(models[0][1], 1)
    fill(models[1][1], 3)
    before = peers[0].ask("status")["bytes_sent"]
    together(Job.average, jobs, models, [1, 1])
    assert all((model[1].weight == 2).all() for model in models)
    assert peers[0].ask("status")["bytes_sent"] - before < models[0][0].weight.nbytes / 10

    models[0][0].weight.requires_grad_(True)
    with pytest.raises(p2pnode.MismatchError, match=r"'0\.weight' was frozen at the start"):
        jobs[0].average(models[0], 1)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (nn.Linear(1, 1, device="meta"), "meta device"),
        (nn.LazyLinear(1), "lazy module"),
        ({"w": torch.zeros(1, dtype=torch.float8_e5m2)}, "float8_e5m2"),
        ({"w": torch.eye(2).to_sparse()}, "sparse"),
    ],
)
def test_a_tensor_that_cannot_travel_is_named(model, words):
    with pytest.raises(TypeError, match=f"'(bias|w)' .*{words}"):
        p2pnode.join("job", model, binary="never looked for")


# Runs the example unchanged, and saves what goes into each round and what comes out.
RECORDER = """
import copy, runpy, sys, torch, p2pnode
log, rounds, average = sys.argv[1], [], p2pnode.Job.average
def record(job, model, samples):
    update = copy.deepcopy(model.state_dict())
    result = average(job, model, samples)
    rounds.append((update, samples, copy.deepcopy(model.state_dict())))
    torch.save(rounds, log)
    return result
p2pnode.Job.average = record
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_the_cnn_example_matches_plain_fedavg(python, tmp_path):
    example = EXAMPLES / "pytorch" / "train.py"

    def site(i, *flags):
        flags = ["--site", i, "--rows", 3001, "--rounds", 3, "-o", tmp_path / f"{i}.pt", *flags]
        return python("-c", RECORDER, tmp_path / f"{i}.log", example, *flags)

    first = site(0)
    addr = read_until(first.stderr, "bootstrap=").split('"')[1]
    sites = [first, site(1, "--bootstrap", addr), site(2, "--bootstrap", addr)]
    outputs = [process.communicate(timeout=PATIENCE) for process in sites]
    assert [process.returncode for process in sites] == [0, 0, 0], outputs
    assert float(outputs[0][0].split()[-1].rstrip("%")) > 60

    logs = [torch.load(tmp_path / f"{i}.log") for i in range(3)]
    assert [len(log) for log in logs] == [3, 3, 3]
    for one_round in zip(*logs, strict=True):
        updates, samples, results = zip(*one_round, strict=True)
        assert samples == (1001, 1000, 1000)
        for key, got in results[0].items():
            inputs = torch.stack([update[key] for update in updates]).double()
            if got.is_floating_point():
                want = sum(n * x for n, x in zip(samples, inputs, strict=True)) / sum(samples)
                assert ((got - want).abs() <= 1e-6 * inputs.abs().amax(0)).all(), key
            else:
                assert got == inputs.amax(0), key
    for i in range(3):
        torch.testing.assert_close(torch.load(tmp_path / f"{i}.pt"), logs[0][-1][2], atol=0, rtol=0)


def test_tensors_are_summed_with_no_digit_lost(join_all):
    jobs = join_all([{"w": torch.zeros(1)}, {"w": torch.zeros(1)}])
    loss = torch.tensor(0.5, requires_grad=True) * 3
    values = {"loss": loss, "half": torch.tensor([257.0]).bfloat16(), "n": torch.tensor(2**60 + 1)}
    for total in together(lambda job: job.sum(values), jobs):
        assert (total["loss"], total["half"].tolist(), total["n"]) == (3.0, [512.0], 2**61 + 2)
