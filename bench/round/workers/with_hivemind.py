"""Hivemind's DecentralizedAverager: one group of all the peers, with no compression."""

import os

# Hivemind reads this when it is imported.
os.environ["HIVEMIND_LOGLEVEL"] = "ERROR"

import hivemind
import torch
from work import Work, run


def start_dht(initial_peers: list[str]) -> hivemind.DHT:
    return hivemind.DHT(
        initial_peers,
        start=True,
        host_maddrs=["/ip4/127.0.0.1/tcp/0"],
        use_ipfs=False,
        use_relay=False,
        use_auto_relay=False,
        auto_nat=False,
        nat_port_map=False,
        startup_timeout=60,
    )


def main(work: Work) -> None:
    torch.set_num_threads(1)
    version = f"hivemind {hivemind.__version__}, torch {torch.__version__}"
    if work.rank == 0:
        dht = start_dht([])
        work.meet(str(dht.get_visible_maddrs()[0]), version)
    else:
        dht = start_dht(work.meet("", version)[:1])
    # A full group starts at once, so a shorter min_matchmaking_time would only cause retries.
    averager = hivemind.DecentralizedAverager(
        [torch.ones(work.values)],
        dht,
        start=True,
        prefix="bench",
        target_group_size=work.peers,
        min_group_size=work.peers,
        allow_state_sharing=False,
    )
    with averager.get_tensors() as (tensor,):
        values = tensor.numpy()  # The averager writes here only during a step.
    for number in range(1, work.rounds + 1):
        work.train(values, number)
        averager.step(weight=work.samples)
        work.report(values, number)
    work.finish(values)
    averager.shutdown()
    dht.shutdown()


if __name__ == "__main__":
    run(main)
