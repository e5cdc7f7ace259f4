"""Flower's SecAgg+: its workflow on the server and its mod on the clients, every client a neighbor.

Both need Flower's Grid, whose SuperLink polls for messages and starts a process for each. So that
the protocol is timed and not that, its messages go as protobuf over plain sockets here.
"""

import os

# Flower reads these when it is imported.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", FLWR_LOG_LEVEL="ERROR")

import json
import socket
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import flwr
from flwr.app import Context, Message, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import NDArrays, Scalar, ndarrays_to_parameters
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity
from work import Work, run

RUN, SERVER = 1, 1


class Link:
    """One client's connection, which counts the bytes of both directions."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket, self._reader, self.moved = connection, connection.makefile("rb"), 0

    def send(self, message: Message) -> None:
        data = message_to_proto(message).SerializeToString()
        self._socket.sendall(len(data).to_bytes(8, "little"))
        self._socket.sendall(data)
        self.moved += len(data)

    def receive(self) -> Message:
        size = int.from_bytes(self._reader.read(8), "little")
        if not size:
            raise EOFError("the other end has hung up")
        self.moved += size
        return message_from_proto(ProtoMessage.FromString(self._reader.read(size)))


class Grid:
    """As much of Flower's Grid as its workflows use."""

    run = Run.create_empty(RUN)

    def __init__(self, links: list[Link]) -> None:
        self._links = dict(enumerate(links, SERVER + 1))

    def get_node_ids(self) -> Iterable[int]:
        return self._links.keys()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        with ThreadPoolExecutor(len(self._links)) as pool:
            return list(pool.map(self._ask, messages))

    def _ask(self, message: Message) -> Message:
        link = self._links[message.metadata.dst_node_id]
        link.send(message)
        return link.receive()


def identify(node: int) -> Context:
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = RUN, node, node
    return Context(RUN, node, {}, RecordDict(), {})


class Client(NumPyClient):
    """It sees a round's result when it is asked to train the next."""

    def __init__(self, work: Work, link: Link) -> None:
        self.work, self.link = work, link

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        ended = int(config["round"]) - 1
        if ended:
            self.work.report(parameters[0], ended, sent=self.link.moved)
        if ended == self.work.rounds:
            self.work.finish(parameters[0])
            sys.exit()
        self.work.train(parameters[0], ended + 1)
        return parameters, self.work.samples, {}


def serve(work: Work) -> None:
    with socket.create_server(("127.0.0.1", 0), backlog=work.peers) as listener:
        work.say(addr=str(listener.getsockname()[1]))
        grid = Grid([Link(listener.accept()[0]) for _ in range(work.peers)])

    class Strategy(FedAvg):
        def aggregate_fit(self, server_round, results, failures):  # type: ignore[no-untyped-def]
            # Every result is the unmasked mean by now, in float64. The model is float32.
            mean = flwr.common.parameters_to_ndarrays(results[0][1].parameters)
            return ndarrays_to_parameters([mean[0].astype("float32")]), {}

    strategy = Strategy(
        min_fit_clients=work.peers,
        min_available_clients=work.peers,
        fraction_evaluate=0,
        on_fit_config_fn=lambda number: {"round": number},
        initial_parameters=ndarrays_to_parameters([work.model()]),
    )
    # The least max_weight that fits the samples gives the least error.
    secagg = SecAggPlusWorkflow(1.0, work.peers // 2 + 1, max_weight=work.peers)
    context = LegacyContext(identify(SERVER), ServerConfig(work.rounds + 1), strategy)
    try:
        DefaultWorkflow(fit_workflow=secagg)(grid, context)
    except EOFError:
        os._exit(0)  # The clients are done, and a thread of Flower's would wait for ever.


def train(work: Work, port: str) -> None:
    port = work.meet(port, f"flwr {flwr.__version__}")[0]
    with socket.create_connection(("127.0.0.1", int(port))) as connection:
        link = Link(connection)
        app = ClientApp(lambda context: Client(work, link).to_client(), mods=[secaggplus_mod])
        message = link.receive()
        context = identify(message.metadata.dst_node_id)
        try:
            while True:
                link.send(app(message, context))
                message = link.receive()
        finally:
            connection.shutdown(socket.SHUT_RDWR)


def main(work: Work) -> None:
    os.environ["FLWR_HOME"] = str(work.dir)
    # SecAgg+ clips at 8 and keeps 22 bits, and each round adds its error to the untrained values.
    work.unit, work.tolerance = 1 / (work.peers * work.rounds), 1e-5
    if work.rank:
        train(work, "")
        return
    command = [sys.executable, __file__, "server"]
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    assert server.stdout is not None
    ready = json.loads(server.stdout.readline() or "{}")
    if "addr" not in ready:
        raise RuntimeError(f"the server did not start: {ready.get('error') or server.wait()}")
    try:
        train(work, ready["addr"])
    except SystemExit:
        server.wait()  # Its peak memory now counts as this worker's.


if __name__ == "__main__":
    run(serve if sys.argv[1:] == ["server"] else main)
