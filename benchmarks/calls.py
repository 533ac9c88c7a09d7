"""Count the calls that a targeted default `iso` makes to a user's module.

    python -m benchmarks.calls
    python -m benchmarks.calls --model pointnet2-modelnet40 --meshes 13

The module is a shipped network behind `module_victim`, so that meshwb knows nothing about it. A
hook counts every cloud that it is given in `meshwb.attack`, from the clean prediction to the
verdict. The meshes and targets are those of `benchmarks.attack`.
"""

import argparse
from collections import Counter

import torch

import meshwb
from benchmarks.attack import make_cases, quality
from meshwb.models.cards import find_model
from meshwb.models.loading import load_victim


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="pointnet-modelnet40")
    parser.add_argument("--meshes", type=int, default=26)
    args = parser.parse_args()
    module = meshwb.load_module(args.model)
    victim = meshwb.module_victim(module, module.classes, up="z")
    counts: Counter[str] = Counter()

    def count(_: torch.nn.Module, inputs: tuple[torch.Tensor], logits: torch.Tensor) -> None:
        counts["gradients" if logits.requires_grad else "forward passes"] += len(logits)

    module.register_forward_hook(count)
    cases = make_cases(load_victim(find_model(args.model, [])), args.meshes)
    results = meshwb.attack(
        [(case.mesh.vertices, case.mesh.faces) for case in cases],
        victim,
        target=[module.classes[case.target] for case in cases],
        device="cpu",
    )
    gradients = counts["gradients"] / len(cases)
    forward = counts["forward passes"] / len(cases)
    print(f"{gradients:.0f} gradients and {forward:.0f} forward passes a mesh")
    print(f"{gradients + forward / 2:.0f} gradients' worth, where a forward pass counts half")
    print(quality([result.verdict for result in results]))


if __name__ == "__main__":
    main()
