"""Strategies, asynchronous rounds, selection and compression, against NumPy."""

import copy
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import p2pnode
import reference
from harness import PATIENCE, background, eventually, together
from p2pnode import Job

PEERS = 5
SAMPLES = [10, 30, 7, 100, 1]
TRAINED = ("single", "double")
STRATEGIES = {
    "fedavg": lambda: reference.fedavg,
    "fedavgm": partial(reference.Momentum, 1, 0.9),
    "fedavgm:lr=0.5,momentum=0.3": partial(reference.Momentum, 0.5, 0.3),
    "diloco": partial(reference.Momentum, 0.7, 0.9, nesterov=True),
    "fedadam": partial(reference.Adaptive, 0.01),
    "fedadam:lr=0.3,beta1=0.5,beta2=0.8,tau=0.1": partial(reference.Adaptive, 0.3, 0.5, 0.8, 0.1),
    "fedyogi": partial(reference.Adaptive, 0.01, yogi=True),
    "median": lambda: reference.median,
    "trimmed-mean": partial(reference.trimmed_mean, 0.2),
    "trimmed-mean:trim=0.4": partial(reference.trimmed_mean, 0.4),
}


@pytest.fixture
def rng():
    return np.random.default_rng(8)


def start():
    rng = np.random.default_rng(1)
    return {
        "single": rng.normal(size=(130, 301)).astype(np.float32),
        "double": rng.normal(size=77),
        "bn.running_var": np.full(5, 0.01, np.float32),
        "bn.count": np.zeros((), np.int64),
    }


def train(model, rng):
    """Change the model in place, by steps of very different sizes, and return a copy."""
    for name in TRAINED:
        shape = model[name].shape
        model[name] += rng.normal(size=shape) * 10 ** rng.uniform(-3, 0, size=shape)
    model["bn.running_var"][:] = rng.uniform(0.001, 0.01, size=5)
    model["bn.count"] += rng.integers(1, 9)
    return copy.deepcopy(model)


def stacked(models, name):
    return np.stack([model[name] for model in models]).astype(np.float64)


class Expected:
    """The job's models by round, as NumPy alone computes them from the updates."""

    def __init__(self, strategy="fedavg"):
        self.rules = {name: STRATEGIES[strategy]() for name in TRAINED}
        self.models = [start()]

    def add_round(self, updates, samples, bases=None):
        head, model = self.models[-1], {}
        for name, rule in self.rules.items():
            last, values, weights = head[name].astype(np.float64), stacked(updates, name), samples
            if bases is not None:
                ages = [len(self.models) - 1 - base for base in bases]
                olds = stacked([self.models[base] for base in bases], name)
                values, weights = [reference.fedbuff(last, values, olds, ages, samples)], [1]
            model[name] = rule(last, values, weights).astype(head[name].dtype)
        variance = np.average(stacked(updates, "bn.running_var"), axis=0, weights=samples)
        model["bn.running_var"] = variance.astype(np.float32)
        model["bn.count"] = max(update["bn.count"] for update in updates)
        self.models.append(model)

    def check(self, *models, number=-1):
        """The models are one and the same, and that round's."""
        for name, want in self.models[number].items():
            tolerance = {"single": 2e-5, "bn.running_var": 1e-8}.get(name, 1e-12)
            np.testing.assert_allclose(models[0][name], want, 0, tolerance, err_msg=name)
            assert models[0][name].dtype == want.dtype
            assert len({model[name].tobytes() for model in models}) == 1


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy_matches_numpy(join_all, rng, strategy):
    models = [start() for _ in range(PEERS)]
    jobs, expected = join_all(models, strategy=strategy), Expected(strategy)
    for number in range(1, 6):
        # In round 3 one trainer only receives, which leaves an even count.
        samples = [0, *SAMPLES[1:]] if number == 3 else SAMPLES
        updates = [train(model, rng) for model in models]
        together(Job.average, jobs, models, samples)
        first = int(number == 3)
        expected.add_round(updates[first:], samples[first:])
        expected.check(*models)


@pytest.mark.parametrize(("buffers", "tensor"), [(None, "bn.running_var"), ("*.var", "norm.var")])
def test_buffers_skip_the_outer_optimizer(join_all, buffers, tensor):
    models = [{tensor: np.array([0.01]), "w": np.array([0.01])} for _ in range(2)]
    jobs = join_all(models, strategy="fedadam", buffers=buffers)
    for model in models:
        model[tensor][:] = model["w"][:] = 0.005
    together(Job.average, jobs, models, [1, 1])
    assert models[0][tensor] == 0.005
    assert models[0]["w"] == pytest.approx(0.01 - 0.01 * 0.0005 / (0.0005 + 0.001))


@pytest.mark.parametrize("strategy", ["fedavgm", "fedyogi"])
def test_a_trainer_that_joins_in_round_5_gets_the_momentum(join_all, peers, name, rng, strategy):
    models = [start(), start()]
    jobs, expected = join_all(models, strategy=strategy), Expected(strategy)
    for number in range(1, 9):
        if number == 5:
            models.append(start())
            jobs.append(p2pnode.join(name, models[2], dir=peers[2].dir, strategy=strategy))
            expected.check(*models)
            for peer in peers[:2]:
                eventually("all know of it", lambda p=peer: len(p.job(name)["trainers"]) == 3)
        updates, samples = [train(model, rng) for model in models], SAMPLES[: len(models)]
        results = together(Job.average, jobs, models, samples)
        assert len({result.hash for result in results}) == 1
        expected.add_round(updates, samples)
        expected.check(*models)


@pytest.mark.parametrize("strategy", ["fedavg", "fedavgm"])
def test_asynchronous_rounds_match_numpy(join_all, peers, rng, strategy):
    models = [start() for _ in range(4)]
    jobs = join_all(models, buffer=2, max_staleness=2, strategy=strategy)
    expected = Expected(strategy)

    def cut(pair, bases):
        updates = [train(models[i], rng) for i in pair]
        samples = [SAMPLES[i] for i in pair]
        results = together(lambda i: jobs[i].average(models[i], SAMPLES[i]), pair)
        expected.add_round(updates, samples, bases)
        expected.check(*(models[i] for i in pair))
        for result in results:
            assert (result.included, result.stale) == (True, False)
            assert result.round == len(expected.models) - 1
            listed = {base["id"]: base["round"] for base in result.manifest["bases"]}
            assert listed == {peers[i].id: base for i, base in zip(pair, bases, strict=True)}

    cut((0, 1), bases=(0, 0))
    cut((0, 2), bases=(1, 0))
    cut((1, 3), bases=(1, 0))  # the second is two rounds old, which is the limit
    cut((0, 2), bases=(2, 2))
    cut((0, 1), bases=(4, 3))
    cut((0, 1), bases=(5, 5))

    eventually("the slow peer knows round 6", lambda: peers[3].job(jobs[3].name)["round"] == 6)
    train(models[3], rng)
    dropped = jobs[3].average(models[3], SAMPLES[3])  # three rounds old
    assert (dropped.included, dropped.stale, dropped.round) == (False, True, 6)
    expected.check(models[3], models[0])
    cut((2, 3), bases=(4, 6))


def test_free_running_trainers_skip_rounds_and_end_with_one_model(join_all, peers, name):
    models = [start() for _ in range(4)]
    jobs, offered = join_all(models, buffer=2), {}

    def run(i):
        rng, numbers = np.random.default_rng(i), []
        for number in jobs[i].rounds(12):
            numbers.append(number)
            offered[peers[i].id, jobs[i].round] = train(models[i], rng)
            if i == 3:
                eventually(
                    "the rest are ahead", lambda: jobs[0].round >= min(jobs[3].round + 4, 12)
                )
            jobs[i].average(models[i], SAMPLES[i])
        return numbers

    assert len(together(run, range(4))[3]) <= 3
    expected = Expected()
    for manifest in peers[0].ask("history", "--job", name)[1:]:
        bases = manifest["bases"]
        updates = [offered.pop((base["id"], base["round"])) for base in bases]
        expected.add_round(updates, [b["samples"] for b in bases], [b["round"] for b in bases])
    assert [job.round for job in jobs] == [12] * 4
    expected.check(*models, number=12)


def test_only_the_selected_train_and_all_end_with_the_last_model(join_all, peers, name):
    models = [{**start(), "fixed": np.ones(3)} for _ in range(PEERS)]
    jobs, offered = join_all(models, select=2, frozen="fixed"), {}

    def run(i):
        rng = np.random.default_rng(i)
        for number in jobs[i].rounds(8):
            offered[number, i] = train(models[i], rng)
            assert jobs[i].average(models[i], SAMPLES[i]).included

    together(run, range(PEERS))
    expected = Expected()
    for number in range(1, 9):
        chosen = [i for i in range(PEERS) if (number, i) in offered]
        assert len(chosen) == 2
        expected.add_round([offered[number, i] for i in chosen], [SAMPLES[i] for i in chosen])
    assert len({i for _, i in offered}) > 2
    expected.check(*models)


@pytest.mark.parametrize(("compress", "precision"), [("bf16", 2**-8), ("int8", 1 / 127)])
def test_compression_is_close_and_its_error_does_not_pile_up(join_all, rng, compress, precision):
    models = [start(), start()]
    jobs = join_all(models, compress=compress)
    steps = rng.uniform(-1, 1, size=(2, 77))
    for _ in range(20):
        for model, step in zip(models, steps, strict=True):
            model["double"] += step
        together(Job.average, jobs, models, [1, 3])
    error = models[0]["double"] - start()["double"] - 20 * np.average(steps, 0, [1, 3])
    assert 1e-6 < np.abs(error).max() < 2 * precision
    assert models[0]["double"].tobytes() == models[1]["double"].tobytes()


def test_the_average_verb_takes_part_and_says_when_it_is_stale(join_all, peers, name, tmp_path):
    def average(value):
        save_file({"w": np.array([value], float)}, path := tmp_path / "model.safetensors")
        flags = ["--job", name, "--peers=2", "--buffer=1", "--max-staleness=1", "--samples=1"]
        result = peers[1].ask("average", *flags, "--strategy=fedavgm:momentum=0", path, "-o", path)
        return result["round"], result["included"], result["stale"], load_file(path)["w"][0]

    def step():
        model["w"] += 10
        number = job.average(model, 1).round
        eventually("the other peer knows", lambda: peers[1].job(name)["round"] == number)

    model, first = {"w": np.zeros(1)}, background(average, 1)
    keywords = {"buffer": 1, "max_staleness": 1, "strategy": "fedavgm:momentum=0", "init": True}
    with p2pnode.join(name, model, dir=peers[0].dir, **keywords) as job:
        assert first.result(PATIENCE) == (1, True, False, 1)
        if job.round == 0:  # or else round 1 was over before the join
            job.average(model, 0)
        step()
        assert average(5) == (3, True, False, pytest.approx(11 + (5 - 1) / np.sqrt(2)))
        step()
        step()
        assert average(99) == (5, False, True, model["w"][0])


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"strategy": "best"}, "fedavgm"),
        ({"compress": "zip"}, "int8"),
        ({"max_staleness": 0}, "buffer"),
        ({"buffer": 2, "select": 2}, "select"),
    ],
)
def test_a_mode_that_cannot_be_is_refused(peers, name, keywords, words):
    with pytest.raises(p2pnode.Error, match=words):
        p2pnode.join(name, start(), dir=peers[0].dir, **keywords)


def test_a_trainer_in_another_mode_is_told_which_setting(join_all, peers, name):
    join_all([start(), start()], strategy="median")
    with pytest.raises(p2pnode.MismatchError, match=r"strategy.*fedavg.*median"):
        p2pnode.join(name, start(), dir=peers[2].dir)
