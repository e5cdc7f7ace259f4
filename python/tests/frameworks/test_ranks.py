"""Sites of several processes, under torchrun."""

import json
import time
from pathlib import Path

import numpy as np
import pytest

from harness import PATIENCE, eventually, together, torchrun

SITE = Path(__file__).with_name("ranks_site.py")
TIMEOUT = 2  # that of the sites' process groups during their first round


@pytest.mark.parametrize("fsdp", ["fsdp1", "fsdp2"])
def test_ddp_fsdp_and_a_single_process_share_a_job(peers, name, python, tmp_path, fsdp):
    launchers = {"single": [], **{kind: torchrun(tmp_path / kind) for kind in ("ddp", fsdp)}}
    single, *_ = sites = [
        python(*launchers[kind], SITE, kind, name, peer.dir, tmp_path)
        for kind, peer in zip(launchers, peers, strict=True)
    ]
    try:
        eventually(
            "both have offered",
            lambda: len(peers[0].job(name).get("offered", ())) == 2 or any(s.poll() for s in sites),
        )
        time.sleep(3 * TIMEOUT)  # the wait is what is tested
        single.stdin.write("\n")
        outputs = together(lambda site: site.communicate(timeout=PATIENCE), sites)
    finally:
        for site in sites:
            site.terminate()  # which torchrun passes on to its ranks
    assert [site.returncode for site in sites] == [0, 0, 0], "".join(e for _, e in outputs)

    logs = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*.json")}
    assert len(logs) == 5
    for i in range(2):
        offered = [logs[site][i]["before"] for site in ("single-0", "ddp-0", f"{fsdp}-0")]
        want = np.average(offered, axis=0, weights=[10, 21, 21])
        for log in logs.values():
            assert log[i]["after"] == logs["single-0"][i]["after"] == pytest.approx(want, abs=1e-6)
            assert (log[i]["round"], log[i]["samples"]) == (i + 1, 52)
            assert log[i]["mean_rank"] == pytest.approx(22 / 52)
    assert all(log[2] == "refused" for log in logs.values())


OF_THE_FIRST_RELEASE = """
import sys, torch, torch.distributed as dist, p2pnode, p2pnode._torch_ranks as ranks

ranks.ROLL_CALL = 1
dist.init_process_group("gloo")
name, rank = sys.argv[1], dist.get_rank()
model = torch.nn.Linear(1, 1, bias=False)

with p2pnode.join(name + "-apart", model, peers=2, dir=sys.argv[2 + rank]) as job:
    model.weight.data[:] = 10 * rank
    job.average(model, samples=1)
assert model.weight == 5

wrapped = torch.nn.parallel.DistributedDataParallel(model)
if rank == 0:
    with p2pnode.join(name, model, peers=1, dir=sys.argv[2]) as job:
        model.weight.data += 3
        job.average(model, samples=1)
weight = model.weight.data
dist.broadcast(weight, 0)
assert model.weight == 8
# A thread of gloo's that outlives the script, and frees a tensor then, aborts the process.
del wrapped
dist.destroy_process_group()
"""


def test_ranks_may_each_be_a_trainer_and_one_may_join_alone(peers, name, python, tmp_path):
    script = tmp_path / "first.py"
    script.write_text(OF_THE_FIRST_RELEASE)
    site = python(*torchrun(tmp_path / "run"), script, name, peers[0].dir, peers[1].dir)
    try:
        _, errors = site.communicate(timeout=PATIENCE)
    finally:
        site.terminate()
    assert site.returncode == 0, errors
    assert "each rank that joins is a trainer by itself" in errors
    assert "not every rank has called join" in errors
