import itertools
import os
import subprocess
import sys

import pytest

import p2pnode
from harness import Peer, eventually, together

_job_numbers = itertools.count()


def pytest_configure():
    if "P2PNODE_BIN" not in os.environ:
        raise pytest.UsageError("run python/test.sh, or set P2PNODE_BIN to the p2pnode program")


@pytest.fixture(autouse=True)
def data_folder(tmp_path, monkeypatch):
    """Keeps peers that have no dir= out of the user's own data folder."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture(scope="module")
def peers(tmp_path_factory, request):
    """A network of three, or of as many as the test module's PEERS says."""
    count = getattr(request.module, "PEERS", 3)
    folder = tmp_path_factory.mktemp("peers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(folder / "data"))
        first = Peer(folder / "0")
        rest = (Peer(folder / str(i), "--bootstrap", first.addr) for i in range(1, count))
        found = [first, *rest]
    for peer in found:
        eventually("all peers meet", lambda p=peer: len(p.ask("status")["members"]) == count)
    yield found
    together(Peer.stop, found)


@pytest.fixture
def name():
    return f"job-{next(_job_numbers)}"


@pytest.fixture
def join_all(peers, name):
    """Joins one job with each model, on a peer each, and returns the jobs."""
    jobs = []

    def join_all(models, **keywords):
        def join(peer, model):
            return p2pnode.join(name, model, dir=peer.dir, peers=len(models), **keywords)

        jobs.extend(together(join, peers, models))
        return jobs

    yield join_all
    together(p2pnode.Job.close, jobs)


@pytest.fixture
def python():
    """Starts Python processes, and ends those that are left."""
    started = []

    def python(*arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-u", *map(str, arguments)]
        env = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        started.append(subprocess.Popen(command, text=True, env=env, **pipes, **options))
        return started[-1]

    yield python
    for process in started:
        process.kill()
        process.wait()
        process.stdin.close()
