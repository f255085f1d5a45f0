"""A result file: our timings beside the peers' from the same run."""

import json
import re
from pathlib import Path
from typing import Any

from workloads import OTHER_MUSTS, WORKLOADS, Workload

Row = dict[str, Any]

LATENCY = "µs"
# The endings that mark a peer which our own suite runs, and its name.
OWN_PEERS = {
    ", on the host": "liblz4 on every core",
    ", from ids": "the same from token ids",
    ", in process": "our library",
    ", by hand": "our hand-written kernel",
    ", unfiltered": "the same, unfiltered",
    ", by dot product": "the same by dot product",
    ", exactly": "our exact search",
}
# A peer whose workload has this ending is a second peer of the row without it.
SECOND_PEER = ", beside faiss"
# These have a limit in place of a peer.
LIMITS: list[Row] = [
    {"workload": "start to first product", "peer": "a limit of 3 s", "cost": 3.0},
    {"workload": "define a kernel, to its first result", "peer": "a limit of 0.3 s", "cost": 0.3},
    {"workload": "load qwen3", "peer": "a limit of 3 s", "cost": 3.0},
    {"workload": "serve query", "peer": "a limit of 15 ms", "cost": 0.015},
    {"workload": "index 10m clustered, build", "peer": "a limit of 10 s", "cost": 10.0},
    {"workload": "index 10m quantized, size", "peer": "a limit of 0.55", "cost": 0.55},
    {"workload": "index 10m quantized, recall at effort 1", "peer": "a limit of 0.99", "cost": 1 / 0.99},
    {"workload": "index 10m clustered, recall at effort 1", "peer": "a limit of 0.95", "cost": 1 / 0.95},
]
UNLISTED = Workload("", "")


def load(path: Path) -> Row:
    try:
        result: Row = json.loads(path.read_bytes())
        result["by_key"] = {(row["workload"], row["backend"], row["tier"]): row for row in result["rows"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"cannot read {path} as a result file: {error!r}") from error
    return result


def save(result: Row, folder: Path) -> Path:
    # The name up to its model number: "NVIDIA H100 80GB HBM3" gives "nvidia-h100".
    name = re.sub(r"\W+", "-", re.sub(r"(\d\w*).*", r"\1", result["device"].lower())).strip("-")
    head = "".join(f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in result.items() if key != "rows")
    rows = ",\n".join(json.dumps(row, ensure_ascii=False) for row in result["rows"])
    path = folder / f"{name}.json"
    path.write_text(f'{{\n{head}"rows": [\n{rows}\n]\n}}\n', encoding="utf-8")
    return path


def speed(row: Row, figure: float) -> float:
    return 1e6 / figure if row["unit"] == LATENCY else figure


def rounded(figure: float) -> float:
    return float(f"{figure:.4g}")


def join(ours: list[Row], theirs: list[Row]) -> list[Row]:
    """In `ours`, the run on CUDA with no tier cap comes first."""
    peers = {row["workload"]: row for row in LIMITS + theirs}
    for ending, name in OWN_PEERS.items():
        for row in [row for row in reversed(ours) if row["workload"].endswith(ending)]:
            workload = row["workload"].removesuffix(ending)
            peers[workload] = peers[f"{workload}, at tier {row['tier']}"] = {**row, "peer": name}
    ours = ours + [row | {"workload": name} for row in ours if (name := row["workload"] + SECOND_PEER) in peers]
    on_cuda = {row["workload"]: row for row in reversed(ours) if row["backend"] == "cuda"}
    by_key = {(row["workload"], row["backend"], row["tier"]): row for row in ours}
    return [beside(row, peers, on_cuda, by_key) for row in ours if not row["workload"].endswith(tuple(OWN_PEERS))]


def beside(ours: Row, peers: dict[str, Row], on_cuda: dict[str, Row], by_key: dict[Any, Row]) -> Row:
    name = ours["workload"]
    peer, workload, is_native = peers.get(name), WORKLOADS.get(name, UNLISTED), ours is on_cuda.get(name)
    must = workload.must if is_native else None
    if not is_native and (capped := OTHER_MUSTS.get((ours["tier"], name))):
        peer, must = peers.get(f"{name}, at tier {ours['tier']}", peer), capped.must
        if capped.beside:
            own, tier = by_key.get(capped.beside), capped.beside[2]
            peer = own and {**own, "peer": f"our tier {tier}" if tier else "the same in f16"}
    if ours["backend"] == "wgpu" and workload.wgpu_must and name in on_cuda:
        peer, must = {**on_cuda[name], "peer": "our CUDA path"}, workload.wgpu_must

    def in_unit(cost: float) -> float:
        return rounded(ours["amount"] / cost if ours["amount"] else cost * 1e6)

    return {
        **{key: ours[key] for key in ("workload", "backend", "tier", "unit")},
        "ours": in_unit(ours["cost"]),
        "noise": round(ours["noise"], 3),
        "peer": peer and in_unit(peer["cost"]),
        "peer_name": peer and peer["peer"],
        "ratio": peer and round(peer["cost"] / ours["cost"], 3),
        "must": must,
    }


def ceilings(rows: list[Row], theirs: list[Row]) -> dict[str, float]:
    """The highest GB/s or TFLOP/s of each kind that a probe, a peer or we reached."""
    probes = [row for row in theirs if row["workload"].startswith("ceiling ")]
    best = {row["workload"].removeprefix("ceiling "): rounded(1 / row["cost"]) for row in probes}
    for row in rows:
        bound = WORKLOADS.get(row["workload"], UNLISTED).bound
        if bound and row["unit"] in ("GB/s", "TFLOP/s"):
            best[bound] = max(best.get(bound, 0), row["ours"], row["peer"] or 0)
    return best


def ceiling_of(row: Row, result: Row) -> float | None:
    """In the row's own unit."""
    workload = WORKLOADS[row["workload"]]
    rate = result["ceilings"].get(workload.bound)
    return rate and speed(row, rate / workload.work)


def is_missed(row: Row) -> bool:
    return None not in (row["must"], row["ratio"]) and row["ratio"] < row["must"]


def describe(row: Row) -> str:
    figures = " ".join(f"{row[key] or '':>10}" for key in ("ours", "peer", "unit", "ratio", "must"))
    return f"{row['workload']:<52} {row['backend']} {row['tier'] or '':<3} {figures}{' MISSED' * is_missed(row)}"
