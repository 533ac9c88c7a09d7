from dataclasses import replace
from itertools import dropwhile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from meshwb.core.errors import InputError
from meshwb.core.io.mesh_io import write_obj
from meshwb.models.cards import read_card
from meshwb.models.checkpoints.io import write_checkpoint
from meshwb.models.loading import load_victim
from meshwb.models.registry import ARCHITECTURES
from meshwb.models.training import point_task, trainer
from meshwb.models.training.classifier import train
from meshwb.models.training.config import TrainSettings
from meshwb.models.training.point_task import load_splits
from meshwb.models.training.run_identity import RunIdentity
from tests.devices.marks import on_hardware
from tests.models.small_networks import use_few_centres
from tests.reference.pairs import PAIRS, plain_twin
from tests.toys import box

EXTENTS = {"mast": (0.1, 0.1, 1), "pipe": (0.1, 1, 0.1), "slab": (1, 1, 0.1)}


def shapes(count, seed=0):
    labels = np.arange(count) % 3
    points = np.random.default_rng(seed).uniform(-1, 1, (count, 32, 3))
    points *= np.array(list(EXTENTS.values()))[labels, None]
    return {"points": points, "labels": labels, "classes": list(EXTENTS)}


def settings_for(folder, arrays=None, **changes):
    np.savez(folder / "shapes.npz", **(arrays or shapes(28)))
    defaults = {"data": folder / "shapes.npz", "epochs": 2, "batch_size": 8, "points": 32}
    return TrainSettings(**{**defaults, **changes})


def sets(settings):
    return load_splits(settings, lambda: None)


@pytest.mark.parametrize(
    "architecture", [name for name, record in ARCHITECTURES.items() if not record.takes_meshes]
)
@on_hardware
def test_it_learns_and_stores_what_it_measured(tmp_path, architecture, device, monkeypatch):
    """25 shapes in batches of 8 leave one over."""
    use_few_centres(monkeypatch)
    test = shapes(12, seed=1)
    np.savez(tmp_path / "test.npz", **test)
    settings = settings_for(
        tmp_path, shapes(25), architecture=architecture, epochs=10, test_data=tmp_path / "test.npz"
    )
    out, events = tmp_path / "mine.safetensors", []
    card = train(settings, out, tmp_path / "work", device, events.append, "the command")

    assert card == read_card(out)
    assert (card.name, card.command, card.warnings) == ("mine", "the command", ())
    assert card.total == 12 and card.correct >= 9
    answers = load_victim(out).classify(torch.tensor(test["points"]).float()).argmax(dim=1)
    right = np.bincount(test["labels"], answers.numpy() == test["labels"])
    assert card.per_class == {name: (hits, 4) for name, hits in zip(EXTENTS, right, strict=True)}
    assert (events[-1].epoch, events[-1].step, events[-1].steps) == (10, 30, 30)
    assert not list((tmp_path / "work").iterdir())
    unexpected = PAIRS[architecture][1](3).load_state_dict(load_file(out), strict=False)[1]
    assert not unexpected


def stop_at(step):
    def listener(progress):
        if progress.step == step:
            raise KeyboardInterrupt

    return listener


def steps_after_reading(events):
    """Step 0 is reported before each shape is read, so that a run can be stopped there too."""
    return list(dropwhile(lambda step: step == 0, (event.step for event in events)))


def test_a_stopped_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, device):
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_REPORTS", 0)
    settings, work, events = settings_for(tmp_path), tmp_path / "work", []
    whole, broken = tmp_path / "whole.safetensors", tmp_path / "broken.safetensors"
    train(settings, whole, work, device)
    for step in (2, 3):
        with pytest.raises(KeyboardInterrupt):
            train(settings, broken, work, device, stop_at(step))
    assert not broken.exists()
    with pytest.raises(InputError, match="other settings"):
        train(settings.model_copy(update={"seed": 1}), broken, work, device)
    train(settings, broken, work, device, events.append)
    assert steps_after_reading(events) == [4, 5, 6]
    assert broken.read_bytes() == whole.read_bytes()


@pytest.mark.parametrize("began_with_muon", [True, False])
def test_a_stopped_run_keeps_its_optimiser(tmp_path, monkeypatch, began_with_muon):
    """PCT has parameters with one, two and three axes, and 0.4.0 trained it without Muon."""
    use_few_centres(monkeypatch)
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_REPORTS", 0)
    settings = settings_for(tmp_path, architecture="pct", epochs=1)
    whole, broken = tmp_path / "whole.safetensors", tmp_path / "broken.safetensors"
    with monkeypatch.context() as patch:
        patch.setitem(ARCHITECTURES, "pct", replace(ARCHITECTURES["pct"], use_muon=began_with_muon))
        train(settings, whole, tmp_path, "cpu")
        with pytest.raises(KeyboardInterrupt):
            train(settings, broken, tmp_path, "cpu", stop_at(2))
    saved = load_file(tmp_path / trainer.CHECKPOINT)
    assert any(key.startswith("muon") for key in saved) == began_with_muon
    train(settings, broken, tmp_path, "cpu")
    assert broken.read_bytes() == whole.read_bytes()


def test_early_steps_use_fewer_points(tmp_path, monkeypatch):
    arrays, sizes, choose = shapes(6), [], point_task.choose_points
    monkeypatch.setattr(point_task, "choose_points", lambda *a: sizes.append(a[1]) or choose(*a))
    arrays["points"] = np.tile(arrays["points"], (1, 16, 1))
    settings = settings_for(tmp_path, arrays, points=512, epochs=4)
    state = torch.get_rng_state()
    train(settings, tmp_path / "m.safetensors", tmp_path, "cpu")
    assert sizes == [128, 128, 256, 512, 512]  # The last pass updates the batch norms.
    assert torch.equal(torch.get_rng_state(), state)


def test_a_model_that_predicts_one_class_says_so(tmp_path):
    arrays = shapes(9)
    arrays["points"][:] = arrays["points"][0]
    settings = settings_for(tmp_path, arrays, epochs=1)
    card = train(settings, tmp_path / "m.safetensors", tmp_path, "cpu")
    assert "predicts one class" in card.warnings[0]
    assert (card.correct, card.total) == (1, 3)


def test_held_out_shapes_are_not_trained_on(tmp_path):
    kept, held = sets(settings_for(tmp_path, shapes(60)))
    assert (len(kept.labels), sorted(held.labels)) == (54, sorted([*EXTENTS] * 2))
    assert torch.cdist(*(torch.stack(part.items).flatten(1) for part in (kept, held))).min() > 0.1


def test_test_classes_are_matched_by_name_and_points_are_turned_z_up(tmp_path):
    arrays = shapes(6)
    upright, _ = sets(settings_for(tmp_path, arrays))
    names = np.array(arrays["classes"])[arrays["labels"]]
    lying = arrays["points"][:, :, [0, 2, 1]]
    turned, _ = sets(settings_for(tmp_path, {"points": lying, "labels": names}, up="xzy"))
    assert turned.labels == upright.labels
    torch.testing.assert_close(turned.items, upright.items)


def test_a_folder_of_meshes_trains_and_lists_what_it_left_out(tmp_path):
    import trimesh

    for name, extents in EXTENTS.items():
        for number, split in enumerate(["train", "train", "test"]):
            (folder := tmp_path / "set" / name / split).mkdir(parents=True, exist_ok=True)
            trimesh.creation.box(np.add(extents, number / 50)).export(folder / f"{number}.off")
    (tmp_path / "set/mast/train/torn.off").write_text("OFF\n8 12 0\n0 0")
    settings = TrainSettings(data=tmp_path / "set", epochs=1, points=32)
    card = train(settings, tmp_path / "m.safetensors", tmp_path, "cpu")
    assert (card.classes, card.total) == (tuple(EXTENTS), 3)
    assert card.data.startswith("6 shapes") and card.tested_on.startswith("set test")
    assert "torn.off" in card.warnings[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"points": np.zeros((6, 32, 2))}, r"\(n, N, 3\)"),
        ({"points": np.arange(360).reshape(6, 20, 3)}, "points=20"),
        ({"points": np.full((6, 32, 3), np.nan)}, "coordinate NaN"),
        ({"labels": np.arange(6)}, "has 3 for cloud 3, where one of 3 classes"),
        ({"labels": np.zeros(6, int)}, "only the class 'mast'"),
        ({"labels": np.array([{}] * 6)}, "Python objects"),
    ],
)
def test_bad_points_are_refused_with_the_cause(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        sets(settings_for(tmp_path, shapes(6) | changes))
    assert refusal.value.source.endswith("shapes.npz")


def test_testing_on_the_training_data_is_refused(tmp_path):
    with pytest.raises(InputError, match="is the training data"):
        sets(settings_for(tmp_path, test_data=tmp_path / "shapes.npz"))


def test_files_that_are_tested_on_are_not_trained_on(tmp_path):
    for split, count in (("train", 3), ("val", 2)):
        for label, extents in EXTENTS.items():
            for number in range(count):
                write_obj(tmp_path / split / label / f"{split}{number}.obj", box(*extents))
    training, test = sets(TrainSettings(data=tmp_path, test_data=tmp_path / "val", points=32))
    assert (len(training.names), len(test.names)) == (9, 6)
    assert all(name.startswith("train") for name in training.names)
    with pytest.raises(InputError, match="is the training data"):
        sets(TrainSettings(data=tmp_path / "train", test_data=tmp_path, points=32))


def test_a_checkpoint_of_format_1_resumes_only_its_own_run(tmp_path):
    settings = settings_for(tmp_path, up="z")
    path = tmp_path / "m.safetensors"
    with pytest.raises(KeyboardInterrupt):
        train(settings, path, tmp_path, "cpu", stop_at(3))
    checkpoint = tmp_path / trainer.CHECKPOINT
    run = "b5ea1bf9fb6e06f3b5a989b9a6b1ef84b2f65b9ea11fd9027c859756b47c8e5a"  # From meshwb 0.3.
    write_checkpoint(checkpoint, load_file(checkpoint), {"format": "1", "run": run, "step": "3"})
    with pytest.raises(InputError, match="other settings"):
        train(settings.model_copy(update={"label_smoothing": 0.1}), path, tmp_path, "cpu")
    events = []
    train(settings, path, tmp_path, "cpu", events.append)
    steps = steps_after_reading(events)
    assert steps[0] > 3 and steps[-1] == 6


def test_a_setting_that_is_newer_than_a_checkpoint_must_have_its_default():
    class LaterSettings(TrainSettings):
        mixup: float = 0

    stored = RunIdentity(TrainSettings(data="a"), "shapes").to_metadata()
    assert RunIdentity(LaterSettings(data="moved"), "shapes").matches(stored)
    assert not RunIdentity(LaterSettings(data="a", mixup=0.2), "shapes").matches(stored)
    assert not RunIdentity(LaterSettings(data="a"), "other shapes").matches(stored)


def test_training_goes_on_from_a_model_with_its_classes_axes_and_layers(tmp_path):
    state = plain_twin("pointnet-bare", 3).state_dict()
    stated = {"classes": '["slab", "mast", "pipe"]', "up": "y", "normalisation": "cube"}
    save_file(state, tmp_path / "theirs.safetensors", stated)
    settings = settings_for(tmp_path, start=tmp_path / "theirs.safetensors", epochs=6)
    card = train(settings, tmp_path / "m.safetensors", tmp_path, "cpu")
    assert (card.classes, card.up, card.normalisation) == (("slab", "mast", "pipe"), "y", "cube")
    assert card.correct == card.total == 3 and "starting from theirs" in card.data
    assert card.fine_tuned_from == "theirs"
    before, after = state["fc1.weight"], load_file(tmp_path / "m.safetensors")["fc1.weight"]
    assert 0.9 < torch.cosine_similarity(before.flatten(), after.flatten().float(), dim=0) < 1


@pytest.mark.parametrize(
    ("architecture", "start", "cause"),
    [
        ("pointnet", "nowhere.safetensors", "neither a file nor one of the models"),
        ("dgcnn", "pointnet-modelnet40", "is a pointnet, so a dgcnn cannot"),
        ("pointnet", "PointNet-ModelNet40", "other classes than shapes.npz.* airplane"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(tmp_path, architecture, start, cause):
    settings = settings_for(tmp_path, architecture=architecture, start=start)
    with pytest.raises(InputError, match=cause):
        train(settings, tmp_path / "m.safetensors", tmp_path, "cpu")


def test_smoothed_labels_keep_the_loss_above_their_entropy(tmp_path):
    events, settings = [], settings_for(tmp_path, label_smoothing=0.6, epochs=4)
    train(settings, tmp_path / "m.safetensors", tmp_path, "cpu", events.append)
    assert events[-1].accuracy > 0.8 and events[-1].loss > 0.95


def test_a_stopped_run_knows_its_start_by_the_weights_and_not_the_path(tmp_path):
    first, out = tmp_path / "first.safetensors", tmp_path / "m.safetensors"
    train(settings_for(tmp_path, epochs=1), first, tmp_path, "cpu")
    with pytest.raises(KeyboardInterrupt):
        train(settings_for(tmp_path, start=first), out, tmp_path, "cpu", stop_at(3))
    moved = first.rename(tmp_path / "moved.safetensors")
    train(settings_for(tmp_path, epochs=1, seed=1), first, tmp_path / "other", "cpu")
    with pytest.raises(InputError, match="other settings"):
        train(settings_for(tmp_path, start=first), out, tmp_path, "cpu")
    train(settings_for(tmp_path, start=moved), out, tmp_path, "cpu", stop_at(3))
    assert read_card(out).total == 3
