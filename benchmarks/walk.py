"""Time, L2 and bend of the default `walk`, beside the published recipe at equal accuracy.

    python -m benchmarks.walk shrec_16
    python -m benchmarks.walk shrec_16 --victim meshcnn-shrec11 --every 4

First the default attacks and judges the whole test split, which gives its peak memory. Then
`--preset paper` attacks some of those meshes, with the same imitator. On these, the default's
budget rises until it leaves the victim no more accurate than the published recipe did.
`--max-change 0.001` gives that recipe the released code's cap on each step, and takes minutes.
"""

import argparse
import resource
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from benchmarks.walk_tables import Attacked, Bench

BUDGETS = 0.15 * 1.25 ** np.arange(11)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--victim", default="pdmeshnet-shrec11")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--every", type=int, default=12, help="compare on one mesh in so many")
    parser.add_argument("--no-memory", action="store_true", help="skip the whole split")
    parser.add_argument("--max-change", type=float)
    args = parser.parse_args()
    torch.set_num_threads(1)
    bench = Bench.of(args.data, args.victim, device=args.device)
    print(f"{args.victim}, {args.device}, one thread; medians, and the mean time a mesh")
    if not args.no_memory:
        bench.show("default, all", bench.attack())
        print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
    few = replace(bench, cases=bench.cases[:: args.every])

    @cache
    def within(l2: float) -> tuple[int, Attacked]:
        attacked = few.attack(l2=l2, confidence=1000)
        return attacked.right(few.victim), attacked

    few.show("published", theirs := few.attack(preset="paper", max_change=args.max_change))
    right = theirs.right(few.victim)
    l2 = next((l2 for l2 in BUDGETS if within(l2)[0] <= right), None)
    if l2 is None:
        print("the default does not reach that accuracy; this is its nearest:")
        l2 = min(BUDGETS, key=lambda l2: within(l2)[0])
    few.show(f"default, {l2:.2f}", ours := within(l2)[1])
    shift, bend = np.divide(ours.medians(), theirs.medians())
    print(
        f"the default takes {ours.seconds / theirs.seconds:.2f} of the time, "
        f"{shift:.2f} of the L2 and {bend:.2f} of the bend"
    )


if __name__ == "__main__":
    main()
