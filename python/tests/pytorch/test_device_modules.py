"""PyTorch modules on devices."""

import torch
from torch import nn

import p2pnode
from gateway import Gateway
from harness import together
from p2pnode._adapters import slots
from p2pnode._safetensors import Upload


def network():
    return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))


def test_modules_are_loaded_in_place_with_their_buffers(tmp_path):
    start = network()
    (tmp_path / "start.safetensors").write_bytes(b"".join(Upload(slots(start))))

    def train(credential, value, samples):
        model = network()
        with p2pnode.Device(gateway.url, credential) as device:
            for _ in device.rounds(model):
                assert torch.equal(model[0].weight, start[0].weight)
                for tensor in model.state_dict().values():
                    tensor.fill_(value)
                device.report(model, samples)
        return model

    with Gateway(tmp_path, "--min-devices", 2, "--rounds", 1) as gateway:
        for model in together(train, gateway.device("issue", "a", "b").split(), [0, 4], [10, 30]):
            assert model[0].bias.tolist() == model[1].running_mean.tolist() == [3, 3]
            assert model[1].num_batches_tracked == 4
