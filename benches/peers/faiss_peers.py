"""Times faiss-cpu's inverted file on the million vectors that ours has searched, at the recall that ours reached."""

import json
import math
import statistics
import sys
import time
from pathlib import Path

import faiss
import numpy as np

WORKLOAD, WIDTH, K = "index 1m clustered", 384, 10
# The lists to probe are chosen on this many queries.
SAMPLE = 2000


def report(batch: str, seconds: list[float], probes: int) -> None:
    peer = f"faiss-cpu's IVF-Flat, {probes} probes"
    print(
        json.dumps({"workload": f"{WORKLOAD}, {batch}, beside faiss", "peer": peer, "cost": statistics.median(seconds)})
    )


def main(folder: Path) -> None:
    task = json.loads((folder / f"{WORKLOAD}.json").read_bytes())
    neighbours, rows = task["neighbours"], task["rows"]
    vectors = np.fromfile(folder / "windows.f16", np.float16, (len(neighbours) + rows) * WIDTH)
    queries, data = np.split(vectors.reshape(-1, WIDTH).astype(np.float32), [len(neighbours)])
    # FAISS's guidelines start from this many lists, and from at least 39 rows to train each.
    lists = min(4 * math.isqrt(rows), rows // 40)
    index = faiss.index_factory(WIDTH, f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(data[: 40 * lists])
    index.add(data)

    def recall() -> float:
        found = index.search(queries[:SAMPLE], K)[1].tolist()
        return statistics.mean(len(set(ids) & set(wanted)) / K for ids, wanted in zip(found, neighbours, strict=False))

    def seconds(first: int, count: int) -> float:
        start = time.perf_counter()
        index.search(queries[first : first + count], K)
        return time.perf_counter() - start

    while index.nprobe < lists and recall() < task["recall"]:
        index.nprobe += 1 + index.nprobe // 8
    report("1 query", [seconds(first, 1) for first in range(200)], index.nprobe)
    report("10,000 queries", [seconds(0, len(queries)) for _ in range(3)], index.nprobe)


if __name__ == "__main__" and (Path(sys.argv[1]) / f"{WORKLOAD}.json").exists():
    main(Path(sys.argv[1]))
