"""Time, L2 and bend of the default `walk`, beside the published recipe at equal accuracy.

    python -m benchmarks.walk shrec_16
    python -m benchmarks.walk shrec_16 --victim meshcnn-shrec11 --every 4

First the default attacks and judges the whole test split, which gives its peak memory. Then
`--preset paper` attacks some of those meshes, with the same imitator. On these, the default's
confidence rises until it leaves the victim no more accurate than the published recipe did.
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

CONFIDENCES = 0, 1, 2, 3, 4, 6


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
    def at(confidence: float) -> tuple[int, Attacked]:
        attacked = few.attack(confidence=confidence)
        return attacked.right(few.victim), attacked

    few.show("published", theirs := few.attack(preset="paper", max_change=args.max_change))
    right = theirs.right(few.victim)
    confidence = next((each for each in CONFIDENCES if at(each)[0] <= right), None)
    if confidence is None:
        print("the default does not reach that accuracy; this is its nearest:")
        confidence = min(CONFIDENCES, key=lambda each: at(each)[0])
    few.show(f"default, {confidence:g}", ours := at(confidence)[1])
    shift, bend = np.divide(ours.medians(), theirs.medians())
    print(
        f"the default takes {ours.seconds / theirs.seconds:.2f} of the time, "
        f"{shift:.2f} of the L2 and {bend:.2f} of the bend"
    )


if __name__ == "__main__":
    main()
