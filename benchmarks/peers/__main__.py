"""Measures Warpsmith beside its peers, one after the other on the same GPU, each from a cold compile cache.

    python benchmarks/peers [LINE ...] [--json FILE] [--archive FILE]

The peers are not among Warpsmith's dependencies: pip install helion==1.0.0 liger-kernel==0.8.7
"""

import argparse
import json
import signal
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from ship import joined

from peers.lines import LINES, Bench
from warpsmith.archive.database import SHIPPED


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lines", nargs="*", metavar="LINE", help=f"of {', '.join(LINES)} (default: all)")
    parser.add_argument("--json", type=Path, help="a file for the results, which is written anew after each")
    parser.add_argument("--archive", type=Path, default=SHIPPED, help="holds our champions (default: the shipped one)")
    parser.add_argument("--problems", nargs="+", help="those whose exports are timed (default: all)")
    parser.add_argument("--window", type=float, default=15, help="seconds of our search that count")
    parser.add_argument("--patience", type=float, default=300, help="seconds after which a silent process is killed")
    parser.add_argument("--shapes", type=int, default=1, help="of each problem, for Helion to tune a kernel on")
    parser.add_argument("--generations", type=int, default=5, help="of that tuning; its quick effort has 5")
    options = parser.parse_args()
    for unknown in set(options.lines) - LINES.keys():
        parser.error(f"there is no line {unknown}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no side outlives this process
    results = []
    print("| Line | Ours | Peer | Goal | Met | Details |\n|---|---|---|---|---|---|", flush=True)

    def publish(row):
        results.append(row)
        print(f"| {' | '.join(row.cells())} |", flush=True)
        if options.json:
            options.json.write_text(json.dumps([vars(result) for result in results], indent=1))

    with joined([options.archive]) as options.archive, tempfile.TemporaryDirectory() as folder:
        for name in options.lines or LINES:
            for row in Bench(Path(folder), name, options).rows():
                publish(row)
    sys.exit(any(row.error for row in results))


if __name__ == "__main__":
    main()
