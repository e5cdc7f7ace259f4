"""The frameworks' models in join and average."""

import os

os.environ.setdefault("KERAS_BACKEND", "jax")

import jax
import jax.numpy as jnp
import keras
import numpy as np
import opacus
import pytest
import safetensors.torch
import torch
import transformers
from flax import nnx, struct

import p2pnode
from harness import together
from p2pnode import Job


def test_any_pytree_comes_back_as_it_went(join_all):
    @struct.dataclass
    class State:
        weights: tuple
        kind: str = struct.field(pytree_node=False)

    def model(x):
        return State((jnp.full(2, x, jnp.bfloat16), {"b": jnp.float32(x)}), "net")

    jobs = join_all([model(0), model(0)])
    assert all(isinstance(job.model, State) for job in jobs)
    for result in together(Job.average, jobs, [model(0), model(10)], [1, 1]):
        same = jax.tree.map(
            lambda a, b: a.dtype == b.dtype and (a == b).all(), result.model, model(5)
        )
        assert jax.tree.all(same)


def test_an_nnx_module_is_averaged_in_place_less_its_random_state(join_all):
    def model(seed):
        rngs = nnx.Rngs(seed)
        return nnx.Sequential(nnx.BatchNorm(1, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))

    models = [model(0), model(1)]
    jobs = join_all(models, strategy="fedavgm:lr=2")
    for norm in (m.layers[0] for m in models):
        norm.scale[...] = norm.var[...] = jnp.full(1, 0.25)
    together(Job.average, jobs, models, [1, 1])
    assert (models[0].layers[0].scale[0], models[0].layers[0].var[0]) == (-0.5, 0.25)


def test_keras_tells_frozen_layers_from_statistics(join_all):
    def model():
        base = keras.layers.Dense(1, trainable=False, kernel_initializer="ones")
        layers = [base, keras.layers.BatchNormalization(), keras.layers.Dense(1, dtype="bfloat16")]
        return keras.Sequential([keras.Input([1]), *layers])

    models = [model(), model()]
    jobs = join_all(models, strategy="fedavgm:lr=2")
    for own, (base, norm, head) in zip((3, 7), (m.layers for m in models), strict=True):
        base.kernel.assign([[own]])
        norm.gamma.assign([0.25])
        norm.moving_variance.assign([0.25])
        head.bias.assign([own])
    together(Job.average, jobs, models, [1, 1])
    base, norm, head = models[0].layers
    got = [base.kernel, norm.gamma, norm.moving_variance, head.bias]
    assert [np.asarray(v.value).item() for v in got] == [3, -0.5, 0.25, 10]


@pytest.mark.parametrize("shard", ["1GB", "2KB"])
def test_a_job_starts_from_what_save_pretrained_wrote(peers, name, tmp_path, shard):
    config = transformers.GPT2Config(vocab_size=16, n_positions=4, n_embd=8, n_layer=1, n_head=1)
    saved, model = transformers.GPT2LMHeadModel(config), transformers.GPT2LMHeadModel(config)
    saved.save_pretrained(tmp_path, max_shard_size=shard)
    files = sorted(tmp_path.glob("*.safetensors"))
    assert (len(files) > 1) == (shard == "2KB")
    unused = {"unused": torch.zeros(3, dtype=torch.float8_e4m3fn)}
    files[0].write_bytes(safetensors.torch.save(safetensors.torch.load_file(files[0]) | unused))
    init = tmp_path if len(files) > 1 else files[0]
    p2pnode.join(name, model, dir=peers[0].dir, peers=1, init=init).close()
    torch.testing.assert_close(model.state_dict(), saved.state_dict(), atol=0, rtol=0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_opacus_at_one_site_keeps_its_epsilon_across_a_crash(peers, name):
    def private(crash):
        model, engine = torch.nn.Linear(2, 1), opacus.PrivacyEngine(accountant="rdp")
        model, optimizer, loader = engine.make_private(
            module=model,
            optimizer=torch.optim.Adam(model.parameters()),
            data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), 16),
            noise_multiplier=1,
            max_grad_norm=1,
        )
        own = {"optimizer": optimizer, "accountant": engine.accountant}
        with p2pnode.join(name, model, dir=peers[0].dir, site_state=own) as job:
            for number in job.rounds(4):
                for (batch,) in loader:
                    optimizer.zero_grad()
                    model(batch).mean().backward()
                    optimizer.step()
                job.average(model, len(x))
                if number == crash:
                    raise InterruptedError
        return model._module.weight, engine.accountant.history

    def crashing():
        with pytest.raises(InterruptedError):
            private(crash=2)
        return private(crash=None)

    def plain():
        model = torch.nn.Linear(2, 1)
        with p2pnode.join(name, model, dir=peers[1].dir) as job:
            for _ in job.rounds(4):
                job.average(model, 1)
        return model.weight

    x = torch.randn(64, 2)
    (weight, history), other = together(lambda site: site(), [crashing, plain])
    assert torch.equal(weight, other)
    assert history == [(1, 0.25, 16)]
