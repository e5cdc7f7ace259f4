"""Flower's FedAvg through start_server: plaintext gRPC, summed in place, with no evaluation.

The first worker starts the server as a process of its own. A client sees a round's result only
when it is asked to train the next, so the server runs one round more than the others do.
"""

import os

# Flower reads these when it is imported.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_LOG_LEVEL="ERROR",
    no_grpc_proxy="127.0.0.1",
)

import json
import socket
import subprocess
import sys

import flwr
from flwr.client import NumPyClient, start_client
from flwr.common import NDArrays, Parameters, Scalar, ndarrays_to_parameters
from flwr.server import ClientManager, Server, ServerConfig, SimpleClientManager, start_server
from flwr.server.strategy import FedAvg
from work import Work, run

LONGEST_MESSAGE = 2**31 - 1


class Client(NumPyClient):
    def __init__(self, work: Work) -> None:
        self.work = work

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        ended = int(config["round"]) - 1
        if ended:
            self.work.report(parameters[0], ended)
        if ended == self.work.rounds:
            self.work.finish(parameters[0])
            return [], self.work.samples, {}
        self.work.train(parameters[0], ended + 1)
        return parameters, self.work.samples, {}


def serve(work: Work) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        addr = f"127.0.0.1:{free.getsockname()[1]}"

    class Strategy(FedAvg):
        def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
            work.say(addr=addr)  # The server listens by now.
            return ndarrays_to_parameters([work.model()])

    strategy = Strategy(
        min_fit_clients=work.peers,
        min_available_clients=work.peers,
        fraction_evaluate=0,
        on_fit_config_fn=lambda number: {"round": number},
        inplace=True,
    )
    server = Server(client_manager=SimpleClientManager(), strategy=strategy)
    # By default it serves only four clients more than it has cores at a time.
    server.set_max_workers(work.peers)
    start_server(
        server_address=addr,
        server=server,
        config=ServerConfig(num_rounds=work.rounds + 1),
        grpc_max_message_length=LONGEST_MESSAGE,
    )


def train(work: Work, addr: str) -> None:
    start_client(
        server_address=work.meet(addr, f"flwr {flwr.__version__}")[0],
        client=Client(work).to_client(),
        grpc_max_message_length=LONGEST_MESSAGE,
        insecure=True,
    )


def main(work: Work) -> None:
    os.environ["FLWR_HOME"] = str(work.dir)
    if work.rank:
        train(work, "")
        return
    command = [sys.executable, __file__, "server"]
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    assert server.stdout is not None
    ready = json.loads(server.stdout.readline() or "{}")
    if "addr" not in ready:
        raise RuntimeError(f"the server did not start: {ready.get('error') or server.wait()}")
    train(work, ready["addr"])
    server.wait()  # Its peak memory now counts as this worker's.


if __name__ == "__main__":
    run(serve if sys.argv[1:] == ["server"] else main)
