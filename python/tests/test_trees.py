"""Arrays in nested containers, and frozen bases."""

import ast
import graphlib
import json
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import p2pnode
from harness import PATIENCE, background, eventually, together
from p2pnode import Job

Pair = namedtuple("Pair", "kernel bias")


def f32(*values):
    return np.array(values, np.float32)


def fixed(value):
    return np.frombuffer(f32(value).tobytes(), "f4")


def test_nested_containers_are_averaged_in_place(join_all):
    def model(x):
        return {"layers": [{"w": f32(x)}, Pair(fixed(x), None)], "z": np.array([x + 2j * x])}

    jobs, models = join_all([model(0), model(0)]), [model(0), model(10)]
    for result, got in zip(together(Job.average, jobs, models, [1, 1]), models, strict=True):
        assert result.model is got
        assert got == model(5)
        assert isinstance(got["layers"][1], Pair)


def test_a_model_that_cannot_change_must_be_taken(join_all):
    jobs = join_all([(fixed(1),), (fixed(2),)])
    with pytest.raises(RuntimeError, match=r"params = job\.model"):
        jobs[0].average((fixed(0),), 1)
    assert jobs[0].model == jobs[1].model
    results = together(Job.average, jobs, [(fixed(0),), (fixed(10),)], [1, 1])
    assert results[1].model == (5,)
    with pytest.raises(RuntimeError, match="never taken"):
        jobs[0].average((fixed(0),), 1)


def test_the_statistics_of_flax_skip_the_outer_optimizer(join_all):
    def model(x):
        return {"params": {"w": f32(x)}, "batch_stats": {"norm": {"var": f32(x)}}}

    jobs = join_all([model(1), model(1)], strategy="fedavgm:lr=2")
    [result, _] = together(Job.average, jobs, [model(0.25), model(0.25)], [1, 1])
    assert result.model == {"params": {"w": -0.5}, "batch_stats": {"norm": {"var": 0.25}}}


def test_packed_bytes_that_are_trained_give_a_warning(join_all):
    jobs = join_all([{"q": np.zeros(2, "u1")} for _ in range(2)])
    models = [{"q": np.array(q, "u1")} for q in ([0x1F, 0xF0], [0x20, 0x0F])]
    with pytest.warns(RuntimeWarning, match="'q' took the sites' maximum"):
        together(Job.average, jobs, models, [1, 1])


def test_a_compared_base_stays_out_of_the_peer(join_all, peers, name, tmp_path):
    def model(base):
        return {"base": np.full(100_000, base, "f4"), "adapter": f32(0)}

    keywords = {"frozen": "base", "share_frozen": False}
    models = [model(1), model(1)]
    jobs = join_all(models, **keywords)
    models[1]["adapter"][0] = 10
    together(Job.average, jobs, models, [1, 1])
    assert models[0]["adapter"] == 5
    peers[0].ask("model", "--job", name, "-o", tmp_path / "model")
    assert list(safetensors.numpy.load_file(tmp_path / "model")) == ["adapter"]

    other = model(1)
    other["base"][-1] = 2
    with pytest.raises(p2pnode.MismatchError, match=r"frozen base.*share_frozen=True"):
        p2pnode.join(name, other, dir=peers[2].dir, **keywords)
    assert other["base"][-1] == 2


def test_both_sites_hear_that_their_bases_differ(peers, name):
    def join(peer, base):
        model = {"base": f32(base), "adapter": f32(0)}
        return p2pnode.join(name, model, dir=peer.dir, frozen="base", share_frozen=False)

    joins = [background(join, peers[i], i) for i in range(2)]
    refused = eventually("one is refused", lambda: [i for i in range(2) if joins[i].done()])[0]
    assert isinstance(joins[refused].exception(), p2pnode.MismatchError)
    other = 1 - refused
    eventually("the other is told", lambda: "frozen base" in peers[other].job(name)["waiting"])
    together(Job.close, [join(peers[refused], other), joins[other].result(PATIENCE)])


def test_a_job_starts_from_shards_that_tie_tensors_under_another_name(peers, name, tmp_path):
    safetensors.numpy.save_file({"wte": f32(7)}, tmp_path / "1.safetensors")
    safetensors.numpy.save_file({"w": f32(8)}, tmp_path / "2.safetensors")
    index = {"weight_map": {"wte": "1.safetensors", "w": "2.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    model = {"wte": (tied := f32(0)), "head": tied, "w": f32(0)}
    p2pnode.join(name, model, dir=peers[0].dir, peers=1, init=tmp_path).close()
    assert model == {"wte": 7, "head": 7, "w": 8}


def test_the_package_imports_numpy_alone():
    script = "import sys, numpy; had = {*sys.modules}; import p2pnode; print(*{*sys.modules} - had)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    roots = {module.partition(".")[0] for module in loaded} - sys.stdlib_module_names
    assert roots - {"numpy"} == {"p2pnode"}


def test_the_package_has_no_import_cycle():
    def imports(path):
        nodes = ast.walk(ast.parse(path.read_text()))
        return {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.level}

    graph = {path.stem: imports(path) for path in Path(p2pnode.__file__).parent.glob("*.py")}
    assert "_job" in graph["_join"]
    graphlib.TopologicalSorter(graph).prepare()
