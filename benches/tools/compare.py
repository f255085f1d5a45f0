"""Sets two result files side by side. Exits with 1 if the second is slower beyond the noise in any row."""

import argparse
import sys
from pathlib import Path

import results
from results import Row

# Two runs of one commit on one host differ by less than this, besides their own noise.
TOLERANCE = 0.05


def by_place(result: Row) -> dict[tuple[str, str], Row]:
    """A device's own tier goes by no name, so that it meets that of another architecture."""
    own = next((row["tier"] for row in result["rows"] if row["tier"]), None)
    return {
        (row["workload"], row["backend"] if row["tier"] in (own, None) else f"tier {row['tier']}"): row
        for row in result["rows"]
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", type=Path)
    parser.add_argument("after", type=Path)
    parser.add_argument("--tolerance", type=float, default=TOLERANCE, help="the share of speed that may be lost")
    arguments = parser.parse_args()
    files = results.load(arguments.before), results.load(arguments.after)
    if files[0].get("shrink", 0) != files[1].get("shrink", 0):
        parser.error("the two were run at different sizes")
    before, after = map(by_place, files)
    shared = [place for place in before if place in after]
    if not shared:
        parser.error("the two have no row in common")

    print(" against ".join(f"{result['device']} at {result['commit']}" for result in files))
    regressions = 0
    for place in shared:
        old, new = before[place], after[place]
        change = results.speed(new, new["ours"]) / results.speed(old, old["ours"])
        is_slower = change < 1 / (1 + arguments.tolerance + old.get("noise", 0) + new.get("noise", 0))
        regressions += is_slower
        figures = f"{old['ours']:>10} {new['ours']:>10} {new['unit']:<10} {change:.3f}"
        print(f"{place[0]:<32} {place[1]:<8} {figures}{' SLOWER' * is_slower}")
    print(f"{regressions} of {len(shared)} rows are slower; {len(before.keys() ^ after.keys())} are in only one file")
    return int(regressions > 0)


if __name__ == "__main__":
    sys.exit(main())
