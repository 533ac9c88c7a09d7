"""The time of an epoch of hardening, beside that of an ordinary one.

    python -m benchmarks.hardening

Both fine-tune the shipped PointNet with their defaults, on clouds of the sample meshes and with one
thread. A run goes through its whole schedule of cloud sizes, and only the training loop is timed.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.attack import WEIGHTS
from meshwb import sample_meshes
from meshwb.core.datasets.folders import find_meshes
from meshwb.core.io.mesh_io import read_mesh
from meshwb.models.cards import read_card
from meshwb.models.hardening.config import HardenSettings
from meshwb.models.hardening.harden import harden
from meshwb.models.training.classifier import train
from meshwb.models.training.config import TrainSettings
from meshwb.models.training.point_task import sample_cloud
from meshwb.models.training.trainer import Trainer


def write_clouds(path: Path, count: int, first_seed: int) -> Path:
    """Write clouds with each of the victim's classes in turn. The labels affect no timing."""
    meshes = cycle(read_mesh(entry.path) for entry in find_meshes(sample_meshes.FOLDER))
    points = [sample_cloud(next(meshes), 1024, first_seed + number) for number in range(count)]
    labels = np.resize(read_card(WEIGHTS).classes, count)
    np.savez(path, points=torch.stack(points).numpy(), labels=labels)
    return path


def time_training(run: Callable[[], object]) -> float:
    """Return the CPU seconds that `run` spends in the training loop, without its checkpoints."""
    fit, spent = Trainer.fit, []

    def timed(*arguments):
        start = time.process_time()
        fit(*arguments)
        spent.append(time.process_time() - start)

    with patch.multiple(Trainer, fit=timed, _save=lambda _: 0, delete_checkpoint=lambda _: 0):
        run()
    return sum(spent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        data = {
            "data": write_clouds(folder / "train.npz", args.shapes, 0),
            "test_data": write_clouds(folder / "test.npz", 13, args.shapes),
        }
        places = folder / "model.safetensors", folder, "cpu"

        def time_hardening(against: str, epochs: int = args.epochs) -> float:
            settings = HardenSettings(**data, against=against, epochs=epochs)
            return time_training(lambda: harden(WEIGHTS, settings, *places))

        time_hardening("smooth", epochs=1)  # Loads the compiled loops.
        settings = TrainSettings(**data, start=WEIGHTS, epochs=args.epochs)
        ordinary = time_training(lambda: train(settings, *places))
        print(f"ordinary     {1000 * ordinary / args.shapes / args.epochs:.1f} ms a shape")
        for against in ("smooth", "budget", "corruptions"):
            print(f"{against:12} {time_hardening(against) / ordinary:.2f} times as long")


if __name__ == "__main__":
    main()
