"""Devices, against real gateways."""

import subprocess
import threading
import time

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import p2pnode
from gateway import Gateway
from harness import EXAMPLES, PATIENCE, background, together


def zeros():
    return {"w": np.zeros(2, np.float32)}


@pytest.fixture
def folder(tmp_path):
    save_file(zeros(), tmp_path / "start.safetensors")
    return tmp_path


def test_devices_train_over_tls_and_end_with_the_last_model(folder):
    def train(credential, step, samples):
        model, numbers = {**zeros(), "own": np.array([step])}, []
        with p2pnode.Device(gateway.url, credential, local="own") as device:
            for number in device.rounds(model):
                model["w"] += step
                assert device.report(model, samples)
                numbers.append(number)
        return numbers, model["w"].tolist(), model["own"].tolist()

    with Gateway(folder, "--gateway-tls", "--min-devices", 2, "--rounds", 3) as gateway:
        assert gateway.url.startswith("https://")
        credentials = gateway.device("issue", "a", "b").splitlines(keepends=True)
        assert together(train, credentials, [1, 3], [10, 30]) == [
            ([1, 2, 3], [7.5, 7.5], [1]),
            ([1, 2, 3], [7.5, 7.5], [3]),
        ]
        assert gateway.result()["samples"] == 40
    assert load_file(folder / "last.safetensors")["w"].tolist() == [7.5, 7.5]


def test_a_device_trusts_only_its_own_gateway_or_an_authority(folder):
    cert, key = folder / "cert.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", cert, "-keyout", key], check=True)
    with Gateway(folder, "--gateway-cert", cert, "--gateway-key", key) as gateway:
        credential = gateway.device("issue", "a")
        with pytest.raises(p2pnode.PeerError, match="not the gateway that issued"):
            p2pnode.Device(gateway.url, credential).load(zeros())
        assert p2pnode.Device(gateway.url, credential, cafile=cert).load(zeros()) == 0

    with pytest.raises(ValueError, match="in the clear"):
        p2pnode.Device("http://gateway.invalid", credential)
    with pytest.raises(ValueError, match="https://HOST:PORT"):
        p2pnode.Device("127.0.0.1:8443", credential)
    with pytest.raises(ValueError, match="device issue"):
        p2pnode.Device(gateway.url, credential[:-5])


def test_refusals_say_why(folder):
    with Gateway(folder) as gateway:
        credential = gateway.device("issue", "a")
        with pytest.raises(p2pnode.PeerError, match="--gateway-tls"):
            p2pnode.Device(gateway.url.replace("http:", "https:"), credential).load(zeros())
        device, model = p2pnode.Device(gateway.url, credential), zeros()
        with pytest.raises(p2pnode.MismatchError, match=r"'w' is F32 \[3\]"):
            next(device.rounds({"w": np.zeros(3, np.float32)}))
        with pytest.raises(RuntimeError, match="inside"):
            device.report(model, 1)
        with pytest.raises(RuntimeError, match="samples=0"):
            list(device.rounds(model))

        rounds = device.rounds(model)
        next(rounds)
        with pytest.raises(p2pnode.BadUpdateError, match='"w" holds NaN'):
            device.report({"w": np.array([1, np.nan], np.float32)}, 1)
        large = {"w": np.zeros(8_000_000, np.float32)}  # more than the sockets can buffer
        with pytest.raises(p2pnode.MismatchError, match=r"F32\[8000000\]"):
            device.report(large, 1)
        assert not device.report(model, 0)
        gateway.device("revoke", "a")
        with pytest.raises(p2pnode.Error, match="revoked") as refused:
            next(rounds)
        assert refused.value.code == "unauthorized"
    with pytest.raises(p2pnode.PeerError, match="gave up"):
        p2pnode.Device(gateway.url, credential, timeout=0.1).load(model)


def test_a_device_keeps_its_seat_while_it_trains(folder):
    seated = threading.Event()

    def train(credential):
        model, reports = zeros(), []
        device = p2pnode.Device(gateway.url, credential)
        for _ in device.rounds(model):
            seated.set()
            time.sleep(3)  # training that outlasts the liveness time-out
            reports.append(device.report(model, 1))
        return reports

    with Gateway(folder, "--devices", 1, "--device-liveness", "2s", "--rounds", 1) as gateway:
        first, spare = gateway.device("issue", "first", "spare").split()
        training = background(train, first)
        assert seated.wait(PATIENCE)
        assert background(train, spare).result(PATIENCE) == []
        assert training.result(PATIENCE) == [True]


def test_a_device_trains_again_after_its_gateway_crashed(folder):
    model = zeros()
    with Gateway(folder, "--rounds", 2) as gateway:
        device = p2pnode.Device(gateway.url, gateway.device("issue", "a"))
        rounds = device.rounds(model)
        assert next(rounds) == 1
        assert device.report({"w": model["w"] + 1}, 1)
        assert next(rounds) == 2
    late = background(device.report, {"w": model["w"] + 100}, 1)
    with Gateway(folder, "--rounds", 2, address=gateway.url.removeprefix("http://")) as gateway:
        assert late.result(PATIENCE) is False
        assert next(rounds) == 2
        assert device.report({"w": model["w"] + 1}, 1)
        assert list(rounds) == []
        assert gateway.result()["round"] == 2
    assert model["w"].tolist() == [2, 2]


def test_the_example_in_an_asynchronous_job(tmp_path, python, monkeypatch):
    example = EXAMPLES / "devices" / "device.py"
    assert python(example, "--save", tmp_path / "start.safetensors").wait(PATIENCE) == 0
    flags = "--min-devices 3 --buffer 2 --max-staleness 3 --rounds 40"
    with Gateway(tmp_path, *flags.split()) as gateway:
        devices = []
        for credential in gateway.device("issue", "a", "b", "c").split():
            monkeypatch.setenv("CREDENTIAL", credential)
            devices.append(python(example, "--gateway", gateway.url))
        for device in devices:
            assert device.communicate(timeout=PATIENCE)[0] == "the weights are [2.0, -1.0, 0.5]\n"
        assert gateway.result()["round"] == 40
