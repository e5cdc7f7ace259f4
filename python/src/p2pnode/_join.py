"""Joining a job: find or start the peer, open a session, load the shared weights."""

from __future__ import annotations

import base64
import contextlib
import functools
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeAlias

from ._adapters import weights_of
from ._checkpoint import load_checkpoint
from ._client import Client
from ._errors import Error, MismatchError
from ._job import Job
from ._keywords import keyword_of
from ._link import Link
from ._peer import Flag, Peer, StrPath, find_binary
from ._progress import say
from ._ranks import Ranks
from ._session import Session
from ._sharing import BASE, EXTRA, Names, Sharing
from ._site_state import SiteState
from ._tensors import Model, matching
from ._trees import statistics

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
    epsilon: float | None = None,
    delta: float | None = None,
    colluders: int | None = None,
    sampling_rate: float | None = None,
    steps: int | None = None,
    cohort: str | None = None,
    init: bool | StrPath = False,
    local: Names = (),
    frozen: Names | None = None,
    share_frozen: bool | None = None,
    site_state: MutableMapping[str, Any] | None = None,
    ranks: bool | None = None,
    after_scale: Callable[[Job], object] | None = None,
    progress: bool = True,
    dir: StrPath | None = None,
    binary: StrPath | None = None,
    peer_name: str | None = None,
    invite: StrPath | None = None,
    bootstrap: Names | None = None,
    listen: Names | None = None,
    announce: Names | None = None,
    map_ports: bool = False,
    static: bool = False,
    network: str | None = None,
    tls_cert: StrPath | None = None,
    tls_key: StrPath | None = None,
    invited_only: bool = False,
    network_key: StrPath | None = None,
    allow: StrPath | None = None,
    open: bool = False,
    role: str | None = None,
    inbound: int | None = None,
    outbound: int | None = None,
    memory: int | str | None = None,
    api: str | None = None,
    metrics: str | None = None,
) -> Job:
    """Join the job ``name``, wait until it has started, and load its weights into ``model``.

    Args:
        model: A module of PyTorch, Keras or Flax, or arrays in dicts, lists or another pytree.
            If it cannot be changed in place, ``job.model`` is the one to train.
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
        epsilon: Make the job secure, and differentially private for each row. Rows may then enter
            it only through ``job.noisy_sum``. It needs ``sampling_rate`` and ``steps``.
        delta: The guarantee's δ. The default is 1e-5.
        colluders: How many sites may pool what they know of the noise. The default is 1.
        sampling_rate: The chance with which ``job.sample`` draws each row.
        steps: The number of noisy sums that ``epsilon`` is spread over.
        cohort: A name for the people in this site's table. Its ledger adds up the jobs on each.
        init: True if the model's weights are the start on purpose, and so beat the random
            weights of other trainers; or a safetensors file, or a folder of ``save_pretrained``.
        local: Names or glob patterns of tensors that never leave this process.
        frozen: Names or glob patterns of tensors that are never averaged. The default is the
            parameters that need no gradient.
        share_frozen: True to send the frozen tensors at the start, and False to compare them by
            hash. The default is to send them if ``frozen`` names them or they are under 4 MiB.
        site_state: A dict of this site's optimizer, scheduler, accountant and the like, which is
            saved with each round and restored on resuming. It never leaves the site.
        ranks: True if the ranks of ``torch.distributed`` are one trainer, and all make the same
            calls. False if this process is one by itself. By default they are one if the model is
            under DDP or FSDP, and all of them call ``join`` within 30 s.
        after_scale: Called with the job when a new model shows that the trainers have changed.
        progress: Whether to say on standard error what a long wait is for.
        dir: The peer's folder. A peer that runs there is used; otherwise one is started.
        binary: The program to start. The default is ``P2PNODE_BIN``, or the one that came with
            this package, or ``p2pnode`` on PATH.
        peer_name: What people are shown in place of this peer's ID, as by ``--name``.
        memory: The peer's budget, in bytes or as ``"200MB"``. It works on larger models in files.

    The other keywords are the flags of the peer that is started: see ``p2pnode --help``.
    """
    if epsilon and study is not None and dir is None and not os.environ.get("P2PNODE_DIR"):
        raise ValueError(
            "a study's privacy budget is counted in the site's folder, and without dir= "
            "each run may get another: give dir=, the same for every job on these rows"
        )
    local, frozen, buffers = _listed(local) or (), _listed(frozen), _listed(buffers)
    given = model
    if not isinstance(init, bool):
        model = load_checkpoint(Path(init), model, local)
    sharing = Sharing(model, local, frozen, share_frozen)
    layout = _layout(model, sharing, buffers)
    site = Ranks() if ranks is False else _site(name, given, ranks)
    forms = {key: slot.form for key, slot in sharing.start(sharing.weights(model)).items()}
    if any(other != (name, layout, forms) for other in site.gather("join", (name, layout, forms))):
        raise MismatchError(
            "this site's ranks differ in the job's name, their tensors or their frozen values: "
            "give every rank the whole model, plain or under DDP or FSDP"
        )
    settings: dict[str, object] = {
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
        "epsilon": None if epsilon is None else float(epsilon),
        "delta": None if delta is None else float(delta),
        "colluders": colluders,
        "sampling_rate": None if sampling_rate is None else float(sampling_rate),
        "steps": steps,
        "cohort": cohort,
        "init": bool(init),
    }
    if study is not None:  # a peer of an older version refuses a field that it does not know
        settings["study_base64"] = base64.b64encode(Path(study).read_bytes()).decode()
    flags: dict[str, Flag] = {
        "name": peer_name,
        "invite": invite,
        "listen": listen,
        "announce": announce,
        "map_ports": map_ports,
        "static": static,
        "network": network,
        "tls_cert": tls_cert,
        "tls_key": tls_key,
        "invited_only": invited_only,
        "network_key": network_key,
        "allow": allow,
        "open": open,
        "role": role,
        "inbound": None if inbound is None else str(inbound),
        "outbound": None if outbound is None else str(outbound),
        "memory": None if memory is None else str(memory),
        "api": api,
        "metrics": metrics,
    }
    addrs = [bootstrap] if isinstance(bootstrap, str) else list(bootstrap or ())

    warn_alone = peers != 1 and not buffer and not select  # or else it is as intended
    own = None if site_state is None else SiteState(site_state, site)
    job = Job(name, site, own, after_scale, warn_alone and site.rank == 0, bool(select))

    job._sampling_rate = sampling_rate

    def connect() -> None:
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
            job._link = Link(name, Session(client, settings | layout, resources), progress)

    try:
        site.lead(connect)
        try:
            job._start(model, sharing, _buffers(layout, forms))
        except MismatchError as refusal:
            for older in _older_ways(str(refusal), model, sharing, share_frozen):
                other = Sharing(model, local, frozen, *older)
                retry = settings | _layout(model, other, buffers)
                job._ask(functools.partial(Link.reopen, settings=retry))
                with contextlib.suppress(MismatchError):
                    job._start(model, other, _buffers(retry, other.weights(model).slots))
                    break
            else:
                raise _with_remedy(refusal) from None
        job._held.overlooked |= job._held.model is not given
        job._restore()
    except BaseException:
        job._abandon()
        raise
    if progress and job.resumed and site.rank == 0:
        say(f"{name}: resumed after round {job.round}; a new name would start afresh")
    return job


def _listed(names: Names | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


def _layout(model: Model, sharing: Sharing, buffers: Names | None) -> dict[str, object]:
    """The settings that follow from the model. One that cannot be averaged is refused."""
    weights = sharing.weights(model)
    tensors = sharing.start(weights)
    layout: dict[str, object] = {
        "frozen": sorted(sharing.frozen & tensors.keys()),
        "buffers": (
            weights.buffers(tensors)
            if buffers is None
            else sorted(matching(weights.slots, buffers, "buffers") & tensors.keys())
        ),
    }
    return layout | {"settings": sharing.hashes} if sharing.hashes else layout


def _buffers(layout: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    listed = layout["buffers"]
    return statistics(names) if listed is None else list(listed)


def _older_ways(
    refusal: str, model: Model, sharing: Sharing, share_frozen: bool | None
) -> list[tuple[bool | None, bool]]:
    """Other values of ``share_frozen`` and ``as_given`` under which a refused model may fit.

    Version 0.1 sent every frozen tensor, kept the prefixes of wrappers, and did not know Flax's
    buffers. Its jobs go on as they began.
    """
    ways = []
    if re.search(f'setting "{BASE}" is "\\w+" [^;]*but not set', refusal):
        if share_frozen is not None or not sharing.could_share:
            return []
        share_frozen = True
        ways.append((share_frozen, False))
    elif f'setting "{BASE}"' in refusal and "tensor " not in refusal:
        return []
    ours, given = sharing.weights(model), weights_of(model, as_given=True)
    renamed = ours.slots.keys() != given.slots.keys() and "tensor " in refusal
    rebuffered = ours.buffers(()) != given.buffers(()) and 'setting "buffers"' in refusal
    return [*ways, (share_frozen, True)] if renamed or rebuffered else list(ways)


def _with_remedy(refusal: MismatchError) -> MismatchError:
    if f'setting "{BASE}"' in str(refusal):
        return MismatchError(
            f"{refusal}. That is the hash of the frozen tensors: load the same base, in the same "
            "dtype, at every site, or have it sent, with share_frozen=True at every site"
        )
    if f'setting "{EXTRA}"' in str(refusal):
        return MismatchError(
            f"{refusal}. That is the hash of what state_dict() holds besides tensors: make it the "
            'same at every site, or keep it out with local="*_extra_state"'
        )
    return refusal


def _site(name: str, model: Model, together: bool | None) -> Ranks:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        if distributed.get_world_size() > 1:
            from ._torch_ranks import TorchRanks, all_ranks_join, data_parallel

            if not together and not data_parallel(model):
                concern = (
                    "this model is under neither DDP nor FSDP, so each rank that joins is a "
                    "trainer by itself: ranks=False says so. To make them one site, wrap the model "
                    "before join, or pass ranks=True"
                )
            elif together or all_ranks_join(name):
                return TorchRanks()
            else:
                concern = (
                    "not every rank has called join, so this one is a trainer by itself, and must "
                    "pass the weights on to the others: ranks=False says so, and saves the wait"
                )
            warnings.warn(concern, stacklevel=3)
    elif "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        warnings.warn(
            "each of torchrun's ranks joins as a site of its own: call init_process_group before "
            "join to make them one, or pass ranks=False",
            stacklevel=3,
        )
    return Ranks()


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
