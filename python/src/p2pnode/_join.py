"""Joining a job: find or start the peer, open a session, load the shared weights."""

from __future__ import annotations

import base64
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import TypeAlias

from ._client import Client
from ._errors import Error
from ._job import Job, Sharing
from ._keywords import keyword_of
from ._peer import Flag, Peer, StrPath, find_binary
from ._progress import say
from ._safetensors import load
from ._session import Session
from ._tensors import Model, Slot, distinct, matching, module_buffers, slots

Names: TypeAlias = str | Iterable[str]
Duration: TypeAlias = float | str | timedelta


def join(
    name: str,
    model: Model,
    *,
    study: StrPath | None = None,
    peers: int | None = None,
    min_peers: int | None = None,
    wait: Duration | None = None,
    timeout: Duration | None = None,
    rounds: int | None = None,
    strategy: str | None = None,
    buffer: int | None = None,
    max_staleness: int | None = None,
    select: int | None = None,
    compress: str | None = None,
    buffers: Names | None = None,
    secure: bool = False,
    init: bool | StrPath = False,
    local: Names = (),
    frozen: Names | None = None,
    after_scale: Callable[[Job], object] | None = None,
    progress: bool = True,
    dir: StrPath | None = None,
    binary: StrPath | None = None,
    peer_name: str | None = None,
    bootstrap: Names | None = None,
    listen: Names | None = None,
    announce: Names | None = None,
    map_ports: bool = False,
    static: bool = False,
    network: str | None = None,
    network_key: StrPath | None = None,
    allow: StrPath | None = None,
    open: bool = False,
    role: str | None = None,
    inbound: int | None = None,
    outbound: int | None = None,
    api: str | None = None,
    metrics: str | None = None,
) -> Job:
    """Join the job ``name``, wait until it has started, and load its weights into ``model``.

    Args:
        model: A ``torch.nn.Module``, or a dict of NumPy arrays or PyTorch tensors.
        study: The study file, the same at every site. If it lists sites, only those may train.
        peers: The number of trainers that a new job waits for. The default is the study file's
            number of sites, or else 2.
        min_peers: The quorum. The default is a majority of the roster.
        wait: The longest that a round waits for slow trainers, in seconds or as ``"10m"``.
        timeout: When to give up a wait with ``WaitTimeoutError``. The default is never.
        rounds: The job's last round. The default is none.
        strategy: ``"fedavg"``, the default, or ``"fedavgm"``, ``"fedadam"``, ``"fedyogi"``,
            ``"diloco"``, ``"median"`` or ``"trimmed-mean"``. Parameters follow a colon, as in
            ``"fedadam:lr=0.03"``.
        buffer: Makes rounds asynchronous, with a new model for every so many updates.
        max_staleness: With ``buffer``, drops updates that are more than so many rounds old.
        select: The number of trainers, drawn anew each round, that train. The default is all.
        compress: ``"bf16"`` or ``"int8"``, for each round's change. The default is ``"none"``.
        buffers: Names or glob patterns of tensors that are plainly averaged whatever the mode.
            The default is a module's buffers, or else the names of BatchNorm's statistics.
        secure: Mask every update, so that trainers learn only each round's result. It takes three.
        init: True if the model's weights are the start on purpose, and so beat the random
            weights of other trainers; or a safetensors file to start from.
        local: Names or glob patterns of tensors that never leave this process.
        frozen: Names or glob patterns of tensors that are shared once, at the start. The default
            is the parameters that need no gradient.
        after_scale: Called with the job when a new model shows that the trainers have changed.
        progress: Whether to say on standard error what a long wait is for.
        dir: The peer's folder. A peer that runs there is used; otherwise one is started.
        binary: The program to start. The default is ``P2PNODE_BIN``, or the one that came with
            this package, or ``p2pnode`` on PATH.
        peer_name: What people are shown in place of this peer's ID, as by ``--name``.

    The other keywords are the flags of the peer that is started: see ``p2pnode --help``.
    """
    every = slots(model)
    sharing = _sharing(every, local, frozen)
    tensors = distinct(every, sharing.local)
    _check_forms(tensors, sharing)
    if not isinstance(init, bool):
        with Path(init).open("rb") as file:
            load(file, tensors, os.fspath(init))
    settings = {
        "job": name,
        "peers": peers,
        "min_peers": min_peers,
        "wait": _duration(wait),
        "timeout": _duration(timeout),
        "rounds": rounds,
        "strategy": strategy,
        "buffer": buffer,
        "max_staleness": max_staleness,
        "select": select,
        "compress": compress,
        "secure": secure or None,
        "buffers": (
            module_buffers(model, tensors)
            if buffers is None
            else sorted(matching(every, buffers, "buffers") & tensors.keys())
        ),
        "init": bool(init),
        "frozen": sorted(sharing.frozen & tensors.keys()),
    }
    if study is not None:  # a peer of an older version refuses a field that it does not know
        settings["study_base64"] = base64.b64encode(Path(study).read_bytes()).decode()
    flags: dict[str, Flag] = {
        "name": peer_name,
        "listen": listen,
        "announce": announce,
        "map_ports": map_ports,
        "static": static,
        "network": network,
        "network_key": network_key,
        "allow": allow,
        "open": open,
        "role": role,
        "inbound": None if inbound is None else str(inbound),
        "outbound": None if outbound is None else str(outbound),
        "api": api,
        "metrics": metrics,
    }
    addrs = [bootstrap] if isinstance(bootstrap, str) else list(bootstrap or ())

    with ExitStack() as resources:
        folder = dir if dir is not None else os.environ.get("P2PNODE_DIR") or None
        client = Client.find(Path(folder)) if folder is not None else None
        if client is None:
            peer = Peer(find_binary(binary), {**flags, "bootstrap": addrs, "dir": folder})
            resources.callback(peer.stop)
            client = peer.ready()
            if progress and not addrs:
                for addr in client.json("GET", "/v1/peer")["addrs"]:
                    say(f'others join with bootstrap="{addr}"')
        else:
            _adopt(client, addrs, flags)
        session = Session(client, settings, resources)
    warn_alone = peers != 1 and not buffer and not select  # or else it is as intended
    job = Job(name, session, sharing, progress, after_scale, warn_alone)
    job._start(model, tensors, selects=bool(select))
    if progress and job.resumed:
        say(f"{name}: resumed after round {job.round}; a new name would start afresh")
    return job


def _sharing(every: Mapping[str, Slot], local: Names, frozen: Names | None) -> Sharing:
    kept = matching(every, local, "local")
    if frozen is not None:
        return Sharing(kept, matching(every, frozen, "frozen") - kept, set())
    trained = {slot.identity for slot in every.values() if slot.trainable}
    fixed = {slot.identity for slot in every.values() if slot.trainable is False} - trained
    names = {name for name, slot in every.items() if slot.identity in fixed} - kept
    return Sharing(kept, names, names)


def _check_forms(tensors: Mapping[str, Slot], sharing: Sharing) -> None:
    """Refuse a model that cannot be averaged before any peer is started."""
    forms = {name: slot.form for name, slot in tensors.items()}
    if not forms.keys() - sharing.frozen:
        raise ValueError(
            "nothing to average: the model has no tensor that is neither local nor frozen "
            "(frozen=[] averages parameters that need no gradient too)"
        )


def _duration(value: Duration | None) -> str | None:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return value if value is None or isinstance(value, str) else f"{value:f}s"


def _adopt(client: Client, bootstrap: list[str], flags: Mapping[str, Flag]) -> None:
    """Apply to a running peer what can be applied, and own up to the rest."""
    if unused := [f"{keyword_of(name)}=" for name, value in flags.items() if value]:
        message = f"a peer already runs in {client.folder}, so {', '.join(unused)} had no effect"
        warnings.warn(message, stacklevel=3)
    for addr in bootstrap:
        try:
            client.json("POST", "/v1/connect", {"addr": addr})
        except Error as error:
            warnings.warn(f"the peer in {client.folder} did not connect: {error}", stacklevel=3)
