"""Runs the suite on each back end and tier that this GPU has, beside the peers that are installed."""

import argparse
import importlib.util
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import results
import survey
from results import Row

BUNDLE = Path(__file__).resolve().parent.parent
PEERS = BUNDLE / "peers"
TIERS = ["90a", "80", "75", "50"]
# What a block has on most cards of each older tier.
SHARED_BYTES = {"80": 99 << 10, "75": 64 << 10, "50": 48 << 10}
# What the largest workload, a sort of pairs with its check, needs at full size.
MEMORY_BYTES, BUFFER_BYTES = 12 << 30, 1 << 30
QUICK_SHRINK, SOFTWARE_SHRINK = 4, 12
STEP_SECONDS = 900


class Runner:
    def __init__(self, log: Path, environment: dict[str, str]) -> None:
        self.log, self.environment, self.has_failed = log, os.environ | environment, False
        log.write_bytes(b"")

    def run(self, title: str, *command: object, **environment: str) -> str:
        """Gives the step's output. If it fails, what it measured is kept, and the others still run."""
        start = time.monotonic()
        with self.log.open("ab") as log, tempfile.TemporaryFile() as output:
            arguments, settings = [str(word) for word in command], self.environment | environment
            try:
                status = subprocess.call(arguments, env=settings, stdout=output, stderr=log, timeout=STEP_SECONDS)
            except subprocess.TimeoutExpired:
                status = 1
            output.seek(0)
            log.write(text := output.read())
        self.has_failed |= status != 0
        print(f"{title}: {f'FAILED, see {self.log}' if status else f'{time.monotonic() - start:.0f} s'}", flush=True)
        return text.decode(errors="replace")


def devices() -> list[Row]:
    """What `warpline info` says of each back end that opens. A software adapter counts only if it is alone."""
    wanted, found = os.environ.get("WARPLINE_BACKEND", "auto"), []
    for backend in ["cuda", "wgpu"] if wanted == "auto" else [wanted]:
        info = subprocess.run([BUNDLE / "warpline", "info", "--json", "--backend", backend], capture_output=True)
        if info.returncode == 0:
            found.append(json.loads(info.stdout))
        else:
            print(f"skipped {backend}: {info.stderr.decode(errors='replace').strip()}")
    return [device for device in found if not device["software"]] or found


def shrink_for(device: Row) -> int:
    limits, shrink = device["limits"], SOFTWARE_SHRINK * int(device["software"])
    memory, buffer = limits["memory_bytes"] or 2 << 30, min(limits["max_buffer_bytes"], limits["max_binding_bytes"])
    while MEMORY_BYTES >> shrink > memory or BUFFER_BYTES >> shrink > buffer:
        shrink += 1
    return shrink


def run_ours(runner: Runner, device: Row, is_surveyed: bool, arguments: argparse.Namespace) -> None:
    backend = device["backend"]
    older = TIERS[TIERS.index(device["tier"]) + 1 :] if device["tier"] and not arguments.quick else []
    for tier in [None, *older]:
        environment = {"WARPLINE_BACKEND": backend}
        if tier:
            environment |= {"WARPLINE_MAX_TIER": tier, "WARPLINE_MAX_SHARED_MEMORY": str(SHARED_BYTES[tier])}
        if tier or not is_surveyed:
            environment["WARPLINE_SURVEY"] = ""
        if tier or arguments.quick:
            environment["WARPLINE_BENCH_BRIEF"] = "1"
        title = f"{backend}, capped at tier {tier}" if tier else backend
        runner.run(title, BUNDLE / "speed", "--bench", arguments.filter, **environment)


def run_peers(runner: Runner, scratch: Path, device: Row) -> str:
    def build(source: str) -> Path:
        binary = scratch / Path(source).stem
        runner.run(f"compiling {source}", "nvcc", "-O3", "-std=c++20", PEERS / source, *flags[source], "-o", binary)
        return binary

    has_nvcc, has_torch, nvcomp = shutil.which("nvcc"), importlib.util.find_spec("torch"), os.environ.get("NVCOMP")
    has_triton = importlib.util.find_spec("triton") and device["tier"] == "90a"
    flags, libraries = {"cuda_peers.cu": ["-arch=native", "-lcuda"]}, os.environ.get("LD_LIBRARY_PATH", "")
    if nvcomp:
        flags["nvcomp_peers.cpp"] = [f"-I{nvcomp}/include", f"-L{nvcomp}/lib64", "-l:libnvcomp.so.6"]
        libraries = f"{nvcomp}/lib64:{libraries}"
    with ThreadPoolExecutor() as pool:
        binaries = list(filter(Path.exists, pool.map(build, flags if has_nvcc else [])))
    lines = "".join(runner.run(binary.name, binary, scratch, LD_LIBRARY_PATH=libraries) for binary in binaries)
    if has_torch:
        lines += runner.run("PyTorch", sys.executable, PEERS / "torch_peers.py")
        lines += runner.run("PyTorch's encoders", sys.executable, PEERS / "embedding_peers.py", scratch)
        lines += runner.run("PyTorch's attention and models", sys.executable, PEERS / "model_peers.py")
        lines += runner.run("PyTorch's survey", sys.executable, PEERS / "survey_peers.py")
    if has_triton:
        lines += runner.run("Triton", sys.executable, PEERS / "triton_peers.py")
    for name, is_there in [("nvcc", has_nvcc), ("NVCOMP", nvcomp), ("PyTorch", has_torch)]:
        if not is_there:
            print(f"skipped the peers that need {name}")
    return lines


def run_later_peers(runner: Runner, scratch: Path) -> str:
    """These take the vectors, the recall and the model that our run has left."""
    lines = ""
    if importlib.util.find_spec("faiss"):
        lines += runner.run("faiss", sys.executable, PEERS / "faiss_peers.py", scratch)
    if all(map(importlib.util.find_spec, ["warpline", "pyarrow", "sentence_transformers"])):
        lines += runner.run("the wheel", sys.executable, PEERS / "wheel_peers.py", scratch)
    return lines


def parse_lines(text: str) -> list[Row]:
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def driver(device: Row) -> str:
    if not shutil.which("nvidia-smi") or not device["device"].startswith("NVIDIA"):
        return str(device["driver"])
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).split()[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the workloads")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="the survey's; by default a new one")
    parser.add_argument("--quick", action="store_true", help="smaller sizes, and no older tiers, peers or survey")
    parser.add_argument("--sweep", action="store_true", help="look for cliffs, in the families that the filter names")
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder for the result file")
    parser.add_argument("--work", type=Path, default=Path("results"), help="the folder for logs and baselines")
    arguments, found = parser.parse_args(), devices()
    if not found:
        raise SystemExit("no back end opened")
    if arguments.sweep:
        sweep = os.environ | {"WARPLINE_BENCH_SWEEP": arguments.filter}
        return any([subprocess.call(BUNDLE / "speed", env=sweep | {"WARPLINE_BACKEND": d["backend"]}) for d in found])

    shrink = max(QUICK_SHRINK * int(arguments.quick), *map(shrink_for, found))
    for folder in (arguments.out, arguments.work):
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        timings = Path(scratch, "ours.jsonl")
        timings.touch()
        environment = {"WARPLINE_BENCH_OUT": str(timings), "WARPLINE_BENCH_SHRINK": str(shrink)}
        environment |= {"WARPLINE_CORPUS": scratch, "CRITERION_HOME": str(arguments.work / "criterion")}
        # The survey's shapes are full size.
        drawn = [] if shrink else survey.workloads(arguments.seed)
        environment |= {"WARPLINE_SURVEY": "\n".join(drawn), "WARPLINE_BENCH_FILTER": arguments.filter}
        runner = Runner(arguments.work / "bench.log", environment)
        runner.run("the corpus", sys.executable, PEERS / "corpus.py", scratch)
        has_peers = found[0]["backend"] == "cuda" and not arguments.quick
        theirs = parse_lines(run_peers(runner, Path(scratch), found[0])) if has_peers else []
        run_ours(runner, found[0], True, arguments)
        # The next back end would replace the recall that faiss must reach with its own.
        theirs += parse_lines(run_later_peers(runner, Path(scratch))) if has_peers else []
        for device in found[1:]:
            run_ours(runner, device, False, arguments)
        rows = results.join(parse_lines(timings.read_text(encoding="utf-8")), theirs)

    # Targets are for full sizes, and only a whole run may replace a published one.
    rows = [row | {"must": None} for row in rows] if shrink else rows
    is_whole = not (arguments.quick or arguments.filter or runner.has_failed or found[0]["software"])
    result = {"device": found[0]["device"], "driver": driver(found[0]), "shrink": shrink}
    result |= {"commit": (BUNDLE / "COMMIT").read_text().strip(), "ceilings": results.ceilings(rows, theirs)}
    families = survey.summarise(rows)
    result |= {"survey": {"seed": arguments.seed, "families": families}} if families else {}
    path = results.save(result | {"rows": rows}, arguments.out if is_whole else arguments.work)
    print(*map(results.describe, rows), sep="\n")
    for key, family in families.items():
        figures = f"mean {family['mean']}, worst {family['worst']} at {family['worst_shape']}"
        print(f"survey {key}, seed {arguments.seed}: {figures}{' MISSED' * (not family['holds'])}")
    print(f"wrote {path}" + (f"; sizes were cut to about 1 in {1 << shrink} of those named" if shrink else ""))
    return runner.has_failed


if __name__ == "__main__":
    sys.exit(main())
