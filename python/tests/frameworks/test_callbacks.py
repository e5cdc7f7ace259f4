"""Each framework's own training loop, in processes that can be killed."""

import json
import multiprocessing
import os
import signal

import pytest

import sites
from harness import PATIENCE

ROWS = (6, 13, 9)  # 2, 4 and 3 steps in an epoch, of which the last is short

# The frameworks take seconds to import, so sites are forked from a process that has done that.
os.environ.setdefault("KERAS_BACKEND", "jax")
forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(
    ["peft", "transformers.trainer", "lightning", "keras", "flax", "optax"]
)


def run(script, out, *arguments, **keywords):
    out.write_text(json.dumps(script(*arguments, **keywords)))


@pytest.fixture
def train(peers, name, tmp_path):
    """Runs a job to its end. With ``die_at``, the second site is killed there and run anew."""
    started = []

    def train(script, job, count=2, die_at=None, again=None, **keywords):
        def start(i, die_at=None, **more):
            folder = tmp_path / f"{job}-{i}"
            arguments = (script, folder.with_suffix(".json"), name + job, ROWS[i], die_at, folder)
            options = {"dir": peers[i].dir, "peers": count, **keywords, **more}
            started.append(forks.Process(target=run, args=arguments, kwargs=options))
            started[-1].start()
            return started[-1]

        running = [start(i, die_at if i == 1 else None) for i in range(count)]
        if die_at is not None:
            running[1].join(PATIENCE)
            assert running[1].exitcode == -signal.SIGKILL
            running[1] = start(1, **(again or {}))
        for process in running:
            process.join(PATIENCE)
            assert process.exitcode == 0
        ends = [json.loads((tmp_path / f"{job}-{i}.json").read_text()) for i in range(count)]
        history = peers[0].ask("history", "--job", name + job)
        return *zip(*ends, strict=True), [entry["samples"] for entry in history[1:]]

    yield train
    for process in started:
        process.kill()


@pytest.mark.parametrize("script", [sites.hugging_face, sites.lightning, sites.keras, sites.flax])
def test_sites_end_alike_and_a_kill_changes_nothing(train, script):
    ends, seen, samples = train(script, "whole")
    assert samples == [19] * sites.EPOCHS
    assert seen[0] == seen[1], "validation or a checkpoint saw a site's own weights"
    assert ends[0] == ends[1] == seen[0][-1] != seen[0][-2]

    assert train(script, "killed", die_at=10)[::2] == (ends, samples)
    assert train(script, "whole")[::2] == (ends, samples), "a finished job was changed"


def test_a_checkpoint_of_the_trainer_does_not_undo_the_round(train):
    whole = train(sites.hugging_face, "whole")
    assert train(sites.hugging_face, "killed", die_at=10, again={"resume": True})[0] == whole[0]


@pytest.mark.parametrize("script", [sites.hugging_face, sites.lightning, sites.keras])
def test_a_site_with_fewer_steps_ends_with_the_last_round(train, script):
    ends, _, samples = train(script, "steps", die_at=7, every=3)
    assert len(samples) == 6  # of the second site's 16 steps; the first has 8
    assert samples[-1] <= sites.BATCH
    assert ends[0] == ends[1]


def test_a_secure_job_ends_with_its_shortest_site(train):
    ends, _, samples = train(sites.lightning, "secure", count=3, every=3, secure=True)
    assert len(samples) == 3
    assert ends[0] == ends[1] == ends[2]


@pytest.mark.parametrize("script", [sites.hugging_face, sites.lightning])
def test_two_ranks_under_a_callback_are_one_site(peers, name, tmp_path, script):
    ranks = [(sites.as_rank, 0, 16, {"inner": script, "rank": rank}) for rank in (0, 1)]
    processes = []
    for i, (main, site, rows, more) in enumerate([*ranks, (script, 1, 6, {})]):
        arguments = (main, tmp_path / f"{i}.json", name, rows, None, tmp_path / f"site-{site}")
        options = {"dir": peers[site].dir, "peers": 2, **more}
        processes.append(forks.Process(target=run, args=arguments, kwargs=options))
        processes[-1].start()
    try:
        for process in processes:
            process.join(PATIENCE)
            assert process.exitcode == 0
    finally:
        for process in processes:
            process.kill()
    ends = [json.loads((tmp_path / f"{i}.json").read_text())[0] for i in range(3)]
    assert ends[0] == ends[1] == ends[2]
    history = peers[0].ask("history", "--job", name)[1:]
    assert [(it["samples"], len(it["contributors"])) for it in history] == [(22, 2)] * sites.EPOCHS


def test_a_best_model_of_each_sites_own_is_refused(name, tmp_path):
    options = {"load_best_model_at_end": True, "eval_strategy": "epoch"}
    with forks.Pool(1) as pool, pytest.raises(ValueError, match="another round's model"):
        pool.apply(sites.hugging_face, (name, 6, None, tmp_path), {"options": options})
