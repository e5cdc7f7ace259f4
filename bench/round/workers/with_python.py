"""The Python package, with a NumPy array."""

from peer import peer
from work import Work, run

import p2pnode


def main(work: Work) -> None:
    # The package would start a peer itself, but the launcher needs the address before the join.
    with peer(work):
        model = {"w": work.model()}
        with p2pnode.join(
            "bench", model, peers=work.peers, rounds=work.rounds, dir=work.dir, progress=False
        ) as job:
            for number in job.rounds(work.rounds):
                work.train(model["w"], number)
                result = job.average(model, samples=work.samples)
                work.report(model["w"], result.round, result.hash)
            work.finish(model["w"])


if __name__ == "__main__":
    run(main)
