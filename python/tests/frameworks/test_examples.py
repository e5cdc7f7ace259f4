"""The examples, run as their docstrings say."""

import re

import pytest

from harness import EXAMPLES, PATIENCE, read_until, together, torchrun


@pytest.mark.parametrize("example", ["flax", "keras", "lightning", "torchrun"])
def test_two_sites_fit_the_line(python, example, tmp_path, monkeypatch):
    def site(name, *arguments):
        monkeypatch.setenv("KERAS_BACKEND", "torch")
        monkeypatch.setenv("INIT_METHOD", f"file://{tmp_path / name}.store")
        launcher = torchrun(tmp_path / name) if example == "torchrun" else []
        return python(*launcher, EXAMPLES / example / "train.py", *arguments, cwd=tmp_path)

    sites = [site("first")]
    try:
        sites.append(site("second", read_until(sites[0].stderr, "bootstrap=").split('"')[1]))
        outputs = together(lambda process: process.communicate(timeout=PATIENCE), sites)
    finally:
        for process in sites:
            process.terminate()
    assert [process.returncode for process in sites] == [0, 0], outputs
    first, second = (re.findall(r"y = (\S+) x \+ (\S+)", out) for out, _ in outputs)
    assert first == second
    assert tuple(map(float, first[0])) == pytest.approx((3, 1), abs=0.05)


def test_three_sites_share_one_noise_with_opacus(python, tmp_path):
    script = EXAMPLES / "opacus" / "train.py"
    sites = [python(script, cwd=tmp_path)]
    address = read_until(sites[0].stderr, "bootstrap=").split('"')[1]
    sites += [python(script, address, cwd=tmp_path) for _ in range(2)]
    outputs = together(lambda process: process.communicate(timeout=PATIENCE), sites)
    assert [process.returncode for process in sites] == [0, 0, 0], outputs
    for out, _ in outputs:
        accuracy, epsilon = map(float, re.findall(r"accuracy (\S+)% at epsilon (\S+)", out)[0])
        assert accuracy > 95
        assert 0.99 <= epsilon <= 1
