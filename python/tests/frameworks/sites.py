"""One site's script for each framework. All rows of a site are equal, so their order is no matter.

Each returns the weights that it ended with, and those that each validation or checkpoint saw.
"""

import os
import signal

import numpy as np

import p2pnode

EPOCHS, BATCH = 4, 4


def flat(tensors):
    return np.concatenate([np.asarray(tensor).ravel() for tensor in tensors]).tolist()


def trained(module):
    return flat(p.detach() for p in module.parameters() if p.requires_grad)


def die_if(condition):
    if condition:
        os.kill(os.getpid(), signal.SIGKILL)


def as_rank(name, rows, die_at, folder, inner, rank, **keywords):
    """One of a site's two ranks, with the variables that torchrun would set."""
    import torch.distributed as dist

    place = {"RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0, "TORCHELASTIC_RUN_ID": name}
    place |= {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "GLOO_SOCKET_IFNAME": "lo"}
    place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}
    os.environ.update({key: str(value) for key, value in place.items()})
    dist.init_process_group("gloo", f"file://{folder}.store", rank=rank, world_size=2)
    return inner(name, rows, die_at, folder, **keywords)


def hugging_face(name, rows, die_at, folder, resume=False, options=(), **keywords):
    import peft
    import torch
    import transformers

    transformers.set_seed(0)
    config = transformers.GPT2Config(vocab_size=64, n_positions=4, n_embd=8, n_layer=1, n_head=1)
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0
    config.bos_token_id = config.eos_token_id = 0
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=2, fan_in_fan_out=True)
    model = peft.get_peft_model(transformers.GPT2LMHeadModel(config), lora)
    text, seen = torch.tensor([rows, 1, 2, rows]), []

    class Watch(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            die_if(state.global_step == die_at)

        def on_save(self, *_, **__):
            seen.append(trained(model))

    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH,
        learning_rate=0.05,
        save_strategy="epoch",
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        **dict(options),
    )
    callbacks = [Watch(), p2pnode.transformers.Federate(name, init=True, **keywords)]
    data = [{"input_ids": text, "labels": text}] * rows
    trainer = transformers.Trainer(model, arguments, None, data, data, callbacks=callbacks)
    trainer.train(resume_from_checkpoint=resume)
    return trained(model), seen


def lightning(name, rows, die_at, folder, **keywords):
    import lightning
    import torch

    seen = []

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            die_if(self.global_step == die_at)
            return (self.linear(batch) - rows).square().mean()

        def validation_step(self, batch):
            seen.append(trained(self))

        def configure_optimizers(self):
            adam = torch.optim.Adam(self.parameters(), 0.1)
            return [adam], [torch.optim.lr_scheduler.ExponentialLR(adam, 0.5)]

    torch.manual_seed(0)
    model = Net()
    data = torch.utils.data.DataLoader(torch.tensor([[1, 10 / rows]] * rows), BATCH)
    lightning.Trainer(
        max_epochs=EPOCHS,
        devices=int(os.environ.get("WORLD_SIZE", 1)),
        callbacks=[p2pnode.lightning.Federate(name, init=True, **keywords)],
        default_root_dir=folder,
        logger=False,
        enable_progress_bar=False,
        num_sanity_val_steps=0,
        limit_val_batches=1,
    ).fit(model, data, data)
    return trained(model), seen


def keras(name, rows, die_at, folder, **keywords):
    import keras

    for _ in range(rows):  # so that the sites' layers have different names
        keras.layers.Dense(1)
    keras.utils.set_random_seed(0)
    layers = [keras.Input([2]), keras.layers.BatchNormalization(), keras.layers.Dense(1)]
    model, seen = keras.Sequential(layers), []
    model.compile(keras.optimizers.Adam(0.1), "mse")

    class Watch(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            die_if(int(self.model.optimizer.iterations) - 1 == die_at)

        def on_test_begin(self, logs):
            seen.append(flat(self.model.get_weights()))

    x, y = np.array([[1, 10 / rows]] * rows, "f4"), np.full(rows, rows, "f4")
    callbacks = [Watch(), p2pnode.keras.Federate(name, init=True, **keywords)]
    model.fit(x, y, BATCH, EPOCHS, 0, callbacks, validation_data=(x[:1], y[:1]))
    return flat(model.get_weights()), seen


def flax(name, rows, die_at, folder, **keywords):
    import flax
    import jax
    import optax

    net, x, adam = flax.linen.Dense(1), np.array([1, 10 / rows], "f4"), optax.adam(0.1)
    params = flax.core.freeze(net.init(jax.random.key(0), x))
    own, seen = {"adam": adam.init(params), "step": 0}, []

    @jax.jit
    def step(params, state):
        gradient = jax.grad(lambda p: ((net.apply(p, x) - rows) ** 2).sum())(params)
        change, state = adam.update(gradient, state)
        return optax.apply_updates(params, change), state

    with p2pnode.join(name, params, init=True, site_state=own, **keywords) as job:
        params = job.model
        for _ in job.rounds(EPOCHS):
            for _ in range(0, rows, BATCH):
                die_if(own["step"] == die_at)
                params, own["adam"] = step(params, own["adam"])
                own["step"] += 1
            params = job.average(params, samples=rows).model
            seen.append(flat(jax.tree.leaves(params)))
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(params))
    return flat(jax.tree.leaves(params)), seen
