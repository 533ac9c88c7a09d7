import signal
import time
from contextlib import suppress

import numpy as np
import pytest
import torch

import meshwb
from meshwb.core.attacks.query.gradient_model import GradientModel
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.attacks.run import run_attack
from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.evaluation.budget import Budget
from meshwb.core.evaluation.case import Case
from meshwb.core.evaluation.judge import judge
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.rng import BatchedRNG
from meshwb.core.victims import function_calls
from meshwb.core.victims.function_calls import AnswerLog, logging_answers
from meshwb.core.victims.point_cloud import PointCloudVictim
from tests.toys import CPU, longest_axis, sphere

CLASSES = ["x", "y", "z"]
EGG = sphere(2, (1, 0.88, 0.8))
CLOUD = EGG.vertices


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(function_calls, "RETRY_DELAYS", (0,) * len(function_calls.RETRY_DELAYS))


class Service:
    """Names the axis of largest spread, and records the size of every request."""

    def __init__(self, answers="scores", fails_every=0):
        self.answers = answers
        self.fails_every = fails_every
        self.requests = []

    def __call__(self, clouds):
        self.requests.append(len(clouds))
        if self.fails_every and len(self.requests) % self.fails_every == 0:
            raise TimeoutError("no answer")
        scores = torch.tensor(40 * clouds.std(1)).softmax(1).numpy()
        top = scores.argmax(1)
        forms = {"scores": scores, "indices": top, "names": [CLASSES[each] for each in top]}
        return forms[self.answers]

    def victim(self, **options):
        victim = meshwb.function_victim(self, CLASSES, up="z", points=256, **options)
        self.requests.clear()
        return victim


def run_query(victim, mesh, budget, target=None, preset="default", surrogates=(), **settings):
    recipe = ATTACKS["query"].presets[preset]
    case = Case(mesh, 0, target, seed=1)
    settings = recipe.defaults.model_copy(update=settings)
    [proposal] = run_attack(recipe, settings, victim, [case], None, surrogates, budget=budget)
    return proposal, judge(victim, [case], [proposal.mesh])[0]


@pytest.mark.parametrize("answers", ["scores", "indices"])
def test_it_fools_a_function_on_a_resampled_mesh_with_no_surrogate(answers):
    victim = Service(answers).victim().on(CPU)
    proposal, verdict = run_query(victim, EGG, Budget(rms_shift=0.1))
    assert verdict.fooled
    assert verdict.distortion.rms_shift <= 0.1
    assert verdict.distortion.new_crossings == 0
    assert proposal.queries <= 1000


@pytest.mark.parametrize("preset", ["default", "simba"])
def test_it_reaches_a_target_that_is_not_the_nearest_class(preset):
    victim = Service().victim().on(CPU)
    _, verdict = run_query(victim, Mesh.from_points(CLOUD), Budget(linf=0.15), 2, preset)
    assert np.argmax(verdict.probabilities) == 2
    assert verdict.distortion.linf <= 0.15


def test_a_good_surrogate_saves_queries_and_a_misleading_one_is_overruled():
    victim = Service().victim().on(CPU)

    def count(*surrogates):
        cloud = Mesh.from_points(CLOUD)
        proposal, verdict = run_query(victim, cloud, Budget(rms_shift=0.07), surrogates=surrogates)
        assert verdict.fooled
        return proposal.queries

    def surrogate(gain):
        return PointCloudVictim(lambda clouds, exact: gain * clouds.std(1), tuple(CLASSES), CPU)

    assert 4 * count(surrogate(20)) < count() < 1000
    assert count(surrogate(-20)) < 1000


@pytest.mark.parametrize(("sign", "is_trusted"), [(1, True), (0, False)])
def test_trust_follows_the_answers(sign, is_trusted):
    rng = BatchedRNG.from_seeds([0], "test", CPU)
    gradient, other = torch.nn.functional.normalize(rng.normal(2, 32)[0], dim=1)
    model = GradientModel(torch.eye(32))
    model.add_advice((gradient if sign else other)[None])
    centre = torch.zeros(32)
    for _ in range(6):
        offsets = model.sample_probes(16, rng)
        model.add_probes(centre, offsets, offsets @ gradient + 0.05 * rng.normal(16)[0])
        direction = model.estimate_direction(centre)
    assert (model.trust > 0.5) == is_trusted
    assert direction @ gradient > 0.9


@pytest.mark.parametrize(("queries", "limit"), [(0, 0.01), (1, 0.01), (50, 0)])
def test_no_queries_or_no_budget_is_no_error(queries, limit):
    cloud = Mesh.from_points(CLOUD)
    proposal, _ = run_query(longest_axis(), cloud, Budget(linf=limit), queries=queries)
    assert proposal.queries <= queries


@pytest.mark.parametrize(
    ("max_calls", "fails_every", "options"),
    [
        (2, 0, {}),
        (60, 0, {}),
        (60, 3, {}),
        (47, 2, {"defense": "srs:drop=0.1"}),
        (60, 4, {"preset": "simba"}),
        (200, 5, {}),
    ],
)
def test_max_calls_covers_every_call_of_a_function(max_calls, fails_every, options):
    service = Service(fails_every=fails_every)
    victim = service.victim()
    result = meshwb.attack(CLOUD, victim, up="z", linf=0.001, max_calls=max_calls, **options)
    assert result.outcome == "not fooled"
    assert 0.8 * max_calls <= sum(service.requests) <= max_calls
    assert result.verdict.queries + result.evaluation_queries == sum(service.requests)
    if max_calls == 200:
        assert max(service.requests) >= 8


def test_max_calls_holds_for_transfer_and_is_refused_for_a_white_box_attack():
    service = Service("names")
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 64, 3))
    surrogate = meshwb.module_victim(module, CLASSES, up="z", points=64)
    victim = service.victim()
    options = {"attack": "transfer", "surrogate": surrogate, "steps": 1, "handles": 8}
    meshwb.attack(CLOUD, victim, up="z", max_calls=10, **options)
    assert sum(service.requests) <= 10
    with pytest.raises(InputError, match="max_calls"):
        meshwb.attack(CLOUD, attack="pgd", max_calls=10)


def test_a_function_that_always_fails_is_reported_with_its_error():
    service = Service()
    victim = service.victim()
    service.fails_every = 1
    with pytest.raises(MeshwbError, match="TimeoutError"):
        meshwb.attack(CLOUD, victim, up="z")


class HangingService(Service):
    """Hangs on the requests with these numbers, and ignores the first interruption."""

    hangs_at = ()

    def __call__(self, clouds):
        answer = super().__call__(clouds)
        if len(self.requests) in self.hangs_at:
            with suppress(Exception):
                time.sleep(60)
            time.sleep(60)
        return answer


def test_a_function_that_hangs_is_interrupted_and_its_calls_are_counted():
    service = HangingService()
    victim = service.victim(timeout=0.5)
    handler = signal.getsignal(signal.SIGALRM)
    service.hangs_at = (2,)
    result = meshwb.attack(CLOUD, victim, up="z", linf=0.001, queries=20)
    assert service.requests[1] == service.requests[2]
    assert result.verdict.queries + result.evaluation_queries == sum(service.requests)
    assert signal.getsignal(signal.SIGALRM) == handler


def test_a_function_that_always_hangs_is_reported_with_its_timeout():
    service = HangingService()
    service.hangs_at = range(99)
    with pytest.raises(InputError, match=r"timeout of 0\.01 s"):
        service.victim(timeout=0.01)


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf"), "5"])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(InputError, match="bad timeout"):
        Service().victim(timeout=timeout)


def test_a_python_call_that_was_stopped_does_not_ask_again(tmp_path):
    class StoppedService(Service):
        def __call__(self, clouds):
            if sum(self.requests) > 30:
                raise KeyboardInterrupt
            return super().__call__(clouds)

    def attack(service, **options):
        service.__name__ = "ask"
        return meshwb.attack(CLOUD, service.victim(**options), up="z", linf=0.01, queries=60)

    whole, first, second = Service(), StoppedService(), Service()
    expected = attack(whole)
    with pytest.raises(KeyboardInterrupt):
        attack(first, cache_dir=tmp_path / "new")
    resumed = attack(second, cache_dir=tmp_path / "new")
    assert sum(first.requests) + sum(second.requests) == sum(whole.requests)
    assert np.array_equal(resumed.mesh.vertices, expected.mesh.vertices)


def test_a_search_that_was_stopped_resumes_without_asking_again(tmp_path):
    def search(service, path, stop_after=None):
        victim = service.victim().on(CPU)
        recipe = ATTACKS["query"].presets["default"]
        settings = recipe.defaults.model_copy(update={"queries": 60})

        def listener(progress):
            if stop_after and progress.step >= stop_after:
                raise KeyboardInterrupt

        cases = [Case(Mesh.from_points(CLOUD), 0, None, seed=1)]
        with logging_answers(AnswerLog(path, lambda folder: None)):
            return run_attack(recipe, settings, victim, cases, listener, budget=Budget(linf=0.01))

    whole, first, second = Service(), Service(), Service()
    [expected] = search(whole, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        search(first, tmp_path / "log", stop_after=30)
    with (tmp_path / "log").open("a") as file:
        file.write('\n{"key": "half a li')
    [resumed] = search(second, tmp_path / "log")
    assert sum(first.requests) + sum(second.requests) == sum(whole.requests) == resumed.queries
    assert np.array_equal(resumed.mesh.vertices, expected.mesh.vertices)


@pytest.mark.parametrize(
    "form",
    [
        lambda top: top,
        lambda top: top[:, None].astype(float),
        lambda top: torch.from_numpy(top),
        lambda top: [CLASSES[each].upper() for each in top],
        lambda top: np.array(CLASSES, "S")[top],
        lambda top: top.squeeze().tolist(),
    ],
)
def test_labels_may_be_names_or_indices(form):
    victim = meshwb.function_victim(lambda c: form(c.std(1).argmax(1)), CLASSES, up="z")
    assert victim.card.capabilities.offers == "labels"
    assert meshwb.predict(CLOUD[:, [1, 0, 2]], victim, up="z").label == "y"


@pytest.mark.parametrize("label", ["w", 3, -1, 0.5, None])
def test_an_answer_that_is_no_class_is_named(label):
    with pytest.raises(InputError, match=repr(label)):
        meshwb.function_victim(lambda clouds: [label] * len(clouds), CLASSES, up="z")


@pytest.mark.parametrize("options", [{"attack": "walk"}, {"preset": "simba"}])
def test_what_needs_scores_refuses_a_victim_that_gives_labels(options):
    with pytest.raises(InputError, match="gives only labels"):
        meshwb.attack((EGG.vertices, EGG.faces), Service("names").victim(), **options)
