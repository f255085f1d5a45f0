"""Assembles every cached PTX module for each GPU that would run it, as a driver's JIT will."""

import argparse
import re
import subprocess
import sys
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from pathlib import Path

# Each tier, with targets that take it as their highest.
TARGETS = {"50": ["50", "70"], "75": ["75"], "80": ["80", "86", "89", "120"], "90a": ["90a"]}
# ptxas reports these and still succeeds. A warning is of something that it ignored, such as launch bounds that
# the target cannot meet, and the others are large losses of speed.
FAULTS = re.compile(r"\bwarning\b|Potential Performance Loss|[1-9]\d{2,} bytes spill stores")
# Even a small spill slows a memory-bound kernel. On Hopper, where we measure, only these kernels may spill.
MAY_SPILL = ("attention_mma", "linear_", "matmul_", "quantize_rows")


def jobs(cache: Path, prefix: str) -> list[tuple[Path, str]]:
    """Pairs each target with the module that the engine would pick for it."""
    variants: dict[str, dict[str, Path]] = {}
    for path in sorted(cache.glob(f"*/{prefix}*.ptx.z")):
        name, tier = path.name.split(".")[:2]
        variants.setdefault(name, {})[tier] = path
    pairs = []
    for name, built in variants.items():
        module = None
        for tier, targets in TARGETS.items():
            # The planner gives Turing's tiles to no later GPU.
            module = built.get(tier, None if name.startswith("matmul_mma") and tier == "80" else module)
            if module is not None:
                pairs += [(module, target) for target in targets]
    return pairs


def assemble(ptxas: str, module: Path, target: str) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "module.ptx")
        source.write_bytes(zlib.decompress(module.read_bytes()))
        command = [ptxas, "-v", f"-arch=sm_{target}", source.name, "-o", "module.cubin"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    may_spill = target != "90a" or module.name.startswith(MAY_SPILL)
    spills = re.search(r"\b[1-9]\d* bytes spill stores", run.stderr)
    passed = run.returncode == 0 and not FAULTS.search(run.stderr) and (may_spill or not spills)
    usage = ", ".join(re.findall(r"\d+ registers|[1-9]\d* bytes (?:stack|spill stores)", run.stderr))
    return passed, f"{module.name} for sm_{target}: {usage if passed else run.stderr}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ptxas")
    parser.add_argument("prefix", nargs="?", default="", help="take only the modules whose names start with this")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each module's registers and spills")
    args = parser.parse_args()
    work = jobs(Path(__file__).parent.parent / "cuda" / "ptx", args.prefix)
    with ThreadPoolExecutor(cpu_count()) as pool:
        results = list(pool.map(lambda job: assemble(args.ptxas, *job), work))
    for passed, line in results:
        if args.verbose or not passed:
            print(line)
    failures = sum(not passed for passed, _ in results)
    print(f"ptxas assembled {len(results) - failures} of {len(results)} modules cleanly")
    return int(failures > 0 or not results)


if __name__ == "__main__":
    sys.exit(main())
