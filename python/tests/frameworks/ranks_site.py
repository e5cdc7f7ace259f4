"""One rank of a site, or a site by itself: ranks_site.py KIND JOB DIR OUT."""

import atexit
import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import p2pnode

TIMEOUT = 2  # seconds
kind, name, folder, out = sys.argv[1:]
rank = int(os.environ.get("RANK", 0))
torch.manual_seed(sum(kind.encode()))
net = model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Linear(5, 5), nn.Linear(5, 1))
if kind != "single":
    dist.init_process_group("gloo", f"file://{out}/{kind}.store", rank=rank, world_size=2)
if kind == "ddp":
    model = nn.parallel.DistributedDataParallel(net)
if kind == "fsdp2":
    from torch.distributed.fsdp import fully_shard

    fully_shard(net)
if kind == "fsdp1":
    from torch.distributed.fsdp import FullyShardedDataParallel

    net = model = FullyShardedDataParallel(net, device_id=torch.device("cpu"))
optimizer = torch.optim.Adam(model.parameters(), 0.1)
log = []


def weights():
    state = net.state_dict().values()
    whole = [t.full_tensor() if hasattr(t, "full_tensor") else t for t in state]
    return torch.cat([t.double().flatten() for t in whole if t.is_floating_point()]).tolist()


def join():
    return p2pnode.join(name, model, dir=folder, peers=3, site_state={"optimizer": optimizer})


def gloo_threads():
    return [p for p in Path("/proc/self/task").glob("*/comm") if "gloo" in p.read_text()]


own = set(gloo_threads())


@atexit.register
def no_thread_is_left():
    """One that frees a tensor while the interpreter ends aborts the process."""
    if left := set(gloo_threads()) - own:
        print("threads of p2pnode's group are left:", left, file=sys.stderr, flush=True)
        os._exit(1)


with join() as job:
    for number in job.rounds(2):
        optimizer.zero_grad()
        model(torch.randn(8, 3) + rank).square().mean().backward()
        optimizer.step()
        before = weights()
        if number == 1 and kind == "single":
            input()
        elif number == 1:
            dist.distributed_c10d._set_pg_timeout(timedelta(seconds=TIMEOUT))
        offer = model, 10 + rank, {"rank": rank}
        result = job.average(*offer) if number == 1 else job.submit(*offer).result(model)
        if kind != "single":
            dist.distributed_c10d._set_pg_timeout(timedelta(minutes=2))
        log.append({"before": before, "after": weights(), "round": job.round})
        log[-1] |= {"samples": result.samples, "mean_rank": result.metrics["rank"]}
    total = job.sum({"n": 2**60 + rank, "x": [0.5]})
    assert (total["n"], total["x"].tolist()) == (5 * 2**60 + 2, [2.5])
    try:
        job.average(model, samples=-1 if rank or kind == "single" else 5)
    except p2pnode.BadUpdateError:
        log.append("refused")

moments = [state["exp_avg"].clone() for state in optimizer.state.values()]
optimizer.state.clear()
join().close()
for want, state in zip(moments, optimizer.state.values(), strict=True):
    assert torch.equal(want, state["exp_avg"])
Path(out, f"{kind}-{rank}.json").write_text(json.dumps(log))
if kind.startswith("fsdp"):  # many scripts leave it out
    dist.destroy_process_group()
