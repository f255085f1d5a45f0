"""Sets our timings beside the peers' from the same run, and writes `<gpu>.json`."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

Row = dict[str, Any]

# The least share of the peer's speed that each workload must reach, on CUDA at the device's own tier.
MUSTS = {
    "enqueue": 0.7,
    "launch and wait": 0.7,
    "upload from a host buffer": 0.95,
    "download to a host buffer": 0.95,
    "upload from a slice": 2.0,
    "start to first product": 1.0,
    "map f32": 0.97,
    "sum f32": 0.97,
    "prefix sum u32": 0.95,
    "transpose f32": 0.95,
    "softmax f16": 1.4,
    "layer norm f16": 1.0,
    "sort u32 keys": 0.85,
    "sort u32 pairs": 0.85,
    "top 100 f32": 4.0,
    "nearest, 256 queries": 3.0,
    "nearest, 1 query": 1.1,
    "matmul f16 4096x4096x4096": 0.92,
    "matmul f16 8192x8192x8192": 0.92,
    "matmul f16 32768x1536x384": 0.92,
    "matmul f16 32768x768x3072": 0.92,
    "matmul f16 4095x4097x4093": 2.0,
    "matmul f16 1024x1024x1024": 0.8,
    "matmul f16 16x4096x4096": 0.8,
    "matmul bf16 4096x4096x4096": 0.92,
    "matmul f32 4096x4096x4096": 0.8,
    **dict.fromkeys(["fft 256", "fft 1024", "fft 4096"], 0.95),
    **dict.fromkeys(["fft 16384", "fft 1048576", "fft 16777216"], 0.8),
    "fft 1000": 0.7,
    "rfft 4096": 0.9,
    "fft 4099": 1.0,
    "sparse 2^26": 5.0,
    **dict.fromkeys(["gdeflate decompress source", "lz4 decompress source"], 1.0),
    **dict.fromkeys(["gdeflate size source", "lz4 size source"], 0.97),
    "gdeflate compress source": 0.7,
    "lz4 compress source": 0.9,
    "embed minilm 256x128": 1.25,
    "embed bert-base 256x128": 1.1,
    **dict.fromkeys(["embed minilm 1x16", "embed bert-base 1x16"], 1.0),
    "embed minilm paragraphs": 3.0,
}
# The same under a tier cap, and on wgpu.
OTHER_MUSTS = {("80", "matmul f16 4096x4096x4096"): 0.45, (None, "matmul f16 4096x4096x4096"): 0.35}
# On wgpu, these have our own CUDA path as their peer.
MUSTS_BESIDE_CUDA = {
    **dict.fromkeys(["map f32", "sum f32", "softmax f16", "transpose f32"], 0.8),
    **dict.fromkeys(["fft 256", "fft 1000", "fft 1024", "fft 4096", "rfft 4096"], 0.8),
    **dict.fromkeys(["prefix sum u32", "sort u32 keys", "sort u32 pairs", "top 100 f32"], 0.3),
    **dict.fromkeys(["gdeflate decompress source", "lz4 decompress source"], 0.3),
    **dict.fromkeys([name for name in MUSTS if name.startswith("embed")], 0.3),
}
# Marks a peer that our own suite runs.
ON_HOST = ", on the host"
# Start-up has a limit in place of a peer.
LIMITS: list[Row] = [{"workload": "start to first product", "peer": "a limit of 3 s", "cost": 3.0}]


def read_lines(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def compare(ours: Row, peers: dict[str, Row], on_cuda: dict[str, Row]) -> Row:
    workload = ours["workload"]
    peer = peers.get(workload)
    must = MUSTS.get(workload) if ours is on_cuda.get(workload) else OTHER_MUSTS.get((ours["tier"], workload))
    if ours["backend"] == "wgpu" and workload in MUSTS_BESIDE_CUDA and workload in on_cuda:
        peer, must = {**on_cuda[workload], "peer": "our CUDA path"}, MUSTS_BESIDE_CUDA[workload]

    def in_unit(cost: float) -> float:
        return float(f"{ours['amount'] / cost if ours['amount'] else cost * 1e6:.4g}")

    return {
        **{key: ours[key] for key in ("workload", "backend", "tier", "unit")},
        "ours": in_unit(ours["cost"]),
        "peer": peer and in_unit(peer["cost"]),
        "peer_name": peer and peer["peer"],
        "ratio": peer and round(peer["cost"] / ours["cost"], 3),
        "must": must,
    }


def describe(row: Row) -> str:
    verdict = "" if None in (row["must"], row["ratio"]) else "ok" if row["ratio"] >= row["must"] else "MISSED"
    figures = " ".join(f"{row[key] or '':>9}" for key in ("ours", "peer", "unit", "ratio", "must"))
    return f"{row['workload']:<36} {row['backend']} {row['tier'] or '':<3} {figures} {verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds ours.jsonl and peers.jsonl, and gets the result")
    parser.add_argument("--commit", required=True)
    parser.add_argument("--driver", required=True)
    args = parser.parse_args()

    ours = read_lines(args.folder / "ours.jsonl")
    peers = {row["workload"]: row for row in LIMITS + read_lines(args.folder / "peers.jsonl")}
    for row in [row for row in ours if row["workload"].endswith(ON_HOST)]:
        peers[row["workload"].removesuffix(ON_HOST)] = {**row, "peer": "liblz4 on every core"}
        ours.remove(row)
    # The run with no tier cap comes first.
    on_cuda = {row["workload"]: row for row in reversed(ours) if row["backend"] == "cuda"}
    rows = [compare(row, peers, on_cuda) for row in ours]
    device = ours[0]["device"]
    # The name up to its model number: "NVIDIA H100 80GB HBM3" gives "nvidia-h100".
    name = re.sub(r"\W+", "-", re.sub(r"(\d\w*).*", r"\1", device.lower()))
    result = {"device": device, "driver": args.driver, "commit": args.commit, "rows": rows}
    (args.folder / f"{name}.json").write_text(json.dumps(result, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    print("\n".join(map(describe, rows)))


if __name__ == "__main__":
    main()
