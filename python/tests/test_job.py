"""A job's course: rounds, waits, scaling and leaving."""

import os
import signal

import numpy as np
import pytest

import p2pnode
from harness import EXAMPLES, PATIENCE, background, eventually, read_until, together
from p2pnode import Job

TRAINER = """
import signal, sys, numpy as np, p2pnode
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job ignores it
model = {"w": np.zeros(2)}
job = p2pnode.join(sys.argv[1], model, dir=sys.argv[2], peers=int(sys.argv[3]))
print("joined")
"""


def model():
    return {"w": np.zeros(2)}


def train(job, last):
    weights, numbers = model(), []
    for number in job.rounds(last):
        weights["w"] += 1
        assert job.average(weights, 1).round == number
        numbers.append(number)
    return numbers, weights["w"][0]


def test_rounds_count_from_the_start_of_the_job(join_all):
    jobs = join_all([model(), model()])
    assert together(train, jobs, [3, 3]) == [([1, 2, 3], 3)] * 2
    assert together(train, jobs, [5, 5]) == [([4, 5], 2)] * 2
    assert jobs[0].state == "running"


def test_rounds_stop_at_the_last_round_of_the_job(join_all):
    jobs = join_all([model(), model()], rounds=2)
    assert together(train, jobs, [9, 9]) == [([1, 2], 2)] * 2
    assert jobs[0].state == "finished"
    with pytest.raises(p2pnode.FinishedError):
        jobs[0].average(model(), 1)


def test_a_loop_that_never_averages_is_stopped(join_all):
    (job,) = join_all([model()])
    with pytest.raises(RuntimeError, match=r"must call job\.average"):
        list(job.rounds(3))


def test_a_closed_job_says_so(join_all):
    (job,) = join_all([model()])
    job.close()
    with pytest.raises(p2pnode.PeerError, match="has left job"):
        job.average(model(), 1)


def test_a_time_out_says_what_was_missing(peers, name):
    with pytest.raises(p2pnode.WaitTimeoutError, match="1 of 3"):
        p2pnode.join(name, model(), dir=peers[0].dir, peers=3, timeout=0.5)


def test_after_scale_runs_when_a_trainer_comes(join_all, peers, name):
    sizes = []
    jobs = join_all([model(), model()], after_scale=lambda job: sizes.append(job.size))
    together(train, jobs, [1, 1])
    assert sizes == []

    def until_three(job):
        while len(job.average(model(), 1).contributors) < 3:
            pass

    def latecomer():
        job = p2pnode.join(name, model(), dir=peers[2].dir)
        jobs.append(job)
        until_three(job)

    first_two = list(jobs)
    late = background(latecomer)
    together(until_three, first_two)
    late.result(PATIENCE)
    assert sizes == [3, 3]
    assert sorted(job.rank for job in jobs) == [0, 1, 2]


def test_a_wait_shows_what_it_is_for_and_ctrl_c_ends_it(peers, name, python):
    trainer = python("-c", TRAINER, name, peers[0].dir, 3)
    assert name in read_until(trainer.stderr, "1 of 3")
    trainer.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in trainer.communicate(timeout=PATIENCE)[1]
    eventually("the peer leaves the job", lambda: not peers[0].job(name).get("trainer"))


def test_a_round_can_be_tried_again_after_ctrl_c(peers, name, python):
    script = """
model["w"] += 4
try:
    job.average(model, 1)
except KeyboardInterrupt:
    print("interrupted", model["w"][0])
job.average(model, 1)
print("averaged", model["w"][0])
"""
    trainer = python("-c", TRAINER + script, name, peers[0].dir, 2)
    with p2pnode.join(name, model(), dir=peers[1].dir) as job:
        read_until(trainer.stdout, "joined")
        read_until(trainer.stderr, "p2pnode: ")
        trainer.send_signal(signal.SIGINT)
        assert read_until(trainer.stdout, "interrupted") == "interrupted 4.0\n"
        job.average(model(), 1)
    assert read_until(trainer.stdout, "averaged") == "averaged 2.0\n"


def test_a_killed_trainer_leaves_the_job_though_its_forked_child_lives(peers, name, python):
    script = "import os; os.fork() or print('child', os.getpid()); sys.stdin.read()"
    victim = python("-c", TRAINER + script, name, peers[2].dir, 3)
    jobs = together(lambda p: p2pnode.join(name, model(), dir=p.dir, peers=3), peers[:2])
    child = int(read_until(victim.stdout, "child").split()[1])
    os.kill(victim.pid, signal.SIGKILL)

    # A peer that stayed in the job would hold this round up for an hour.
    for result in together(Job.average, jobs, [model(), model()], [1, 1]):
        assert result.contributors.keys() == {peers[0].id, peers[1].id}
    os.kill(child, 0)
    together(Job.close, jobs)


def test_the_scikit_learn_example_learns_digits_that_a_site_never_saw(python):
    example = EXAMPLES / "scikit-learn" / "train.py"
    first = python(example, "--site", 0)
    addr = read_until(first.stderr, "bootstrap=").split('"')[1]
    sites = [first, *(python(example, "--site", i, "--bootstrap", addr) for i in (1, 2))]
    outputs = [site.communicate(timeout=PATIENCE) for site in sites]
    assert [site.returncode for site in sites] == [0, 0, 0], outputs
    (score,) = {out.split()[-1] for out, _ in outputs}
    assert float(score.rstrip("%")) > 80  # a site alone knows four digits at most
