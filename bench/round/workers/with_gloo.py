"""PyTorch's gloo all-reduce: in plaintext, in place, and with the total weight known."""

import os
import sys

import torch
import torch.distributed as dist
from work import Work, run


def main(work: Work) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    torch.set_num_threads(1)
    # The workers meet through a file, because a TCPStore listens on every interface.
    meeting = work.meet(work.dir.with_suffix(".store").as_uri(), f"torch {torch.__version__}")[0]
    dist.init_process_group("gloo", init_method=meeting, rank=work.rank, world_size=work.peers)
    values = work.model()
    tensor = torch.from_numpy(values)
    for number in range(1, work.rounds + 1):
        work.train(values, number)
        tensor *= work.samples / work.total_samples
        dist.all_reduce(tensor)
        work.report(values, number)
    work.finish(values)
    dist.destroy_process_group()


if __name__ == "__main__":
    run(main)
