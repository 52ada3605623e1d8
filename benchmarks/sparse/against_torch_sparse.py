"""Evolves SpMV, SpMM and SDDMM from their generated seeds, and compares them with torch.sparse. Needs a GPU.

    python benchmarks/sparse/against_torch_sparse.py FOLDER [--minutes 1] [--kernels spmv spmm sddmm]

FOLDER receives the problems and the archive, so running again continues the search.
"""

import argparse
import statistics
import sys
from pathlib import Path

from warpsmith import api
from warpsmith.problems.notation import generate

# The dense operands are contiguous along k, so that neither side has to transpose one.
KERNELS = {
    "spmv": ("y(i) = A(i,j) * x(j)", {"A": "csr"}),
    "spmm": ("Y(i,k) = A(i,j) * X(j,k)", {"A": "csr"}),
    "sddmm": ("A(i,j) = B(i,j) * C(i,k) * D(j,k)", {"A": "csr", "B": "csr"}),
}


def evolve(name: str, folder: Path, minutes: float) -> list[float]:
    """Prints a row for each structure, and returns the champion's speed-ups over torch.sparse."""
    (folder / name).mkdir(parents=True, exist_ok=True)
    for file, content in generate(*KERNELS[name]).items():
        (folder / name / file).write_bytes(content)
    progress = api.evolve(folder / name / "seed.py", archive=folder / "warpsmith.db", minutes=minutes)
    if progress.best is None:
        sys.exit(f"{name}: nothing was timed; {progress.ended}")

    speedups = []
    for case in progress.best.result.measurements:
        theirs = case.baselines_us["torch.sparse"]
        speedups.append(theirs / case.time_us)
        print(
            f"| {name} | {case.case.split()[0].removeprefix('structure=')} | {case.time_us:.1f} "
            f"| {theirs:.1f} | {speedups[-1]:.2f} | {case.speedup.value:.2f} ({case.baseline}) "
            f"| {progress.venue.device} |",
            flush=True,
        )
    return speedups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=1.0, help="of search for each kernel")
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    options = parser.parse_args()

    print("| Kernel | Structure | Ours, µs | torch.sparse, µs | Ratio | Over the best baseline | Device |")
    print("|---" * 7 + "|")
    speedups = [s for name in options.kernels for s in evolve(name, options.folder, options.minutes)]
    print(f"\nGeometric mean over torch.sparse: {statistics.geometric_mean(speedups):.2f}")


if __name__ == "__main__":
    main()
