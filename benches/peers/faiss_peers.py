"""Times faiss-cpu's inverted file on the million vectors that ours has searched, at the recall that ours reached."""

import json
import math
import statistics
import sys
import time
from pathlib import Path

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned
from numpy.typing import NDArray

WORKLOAD, WIDTH, K = "index 1m clustered", 384, 10
# The lists to probe are chosen on this many queries.
SAMPLE = 2000
# As in FAISS's own training of an inverted file.
ITERATIONS = 10


def report(batch: str, seconds: list[float], probes: int) -> None:
    peer = f"faiss-cpu's IVF-Flat, {probes} probes"
    print(
        json.dumps({"workload": f"{WORKLOAD}, {batch}, beside faiss", "peer": peer, "cost": statistics.median(seconds)})
    )


def assign(rows: NDArray[np.float32], centroids: NDArray[np.float32]) -> NDArray[np.int64]:
    return np.concatenate([(part @ centroids.T).argmax(1) for part in np.array_split(rows, len(rows) // 1024 + 1)])


def train(rows: NDArray[np.float32], lists: int) -> NDArray[np.float32]:
    """Spherical k-means. FAISS's own is slow with the old BLAS in its wheel, and only searches are timed."""
    centroids = rows[:lists].copy()
    for _ in range(ITERATIONS):
        owners = assign(rows, centroids)
        order = owners.argsort()
        used, starts = np.unique(owners[order], return_index=True)
        sums = np.add.reduceat(rows[order], starts)
        centroids[used] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return centroids


def main(folder: Path) -> None:
    task = json.loads((folder / f"{WORKLOAD}.json").read_bytes())
    neighbours, rows = task["neighbours"], task["rows"]
    vectors = np.fromfile(folder / "windows.f16", np.float16, (len(neighbours) + rows) * WIDTH)
    queries, data = np.split(vectors.reshape(-1, WIDTH).astype(np.float32), [len(neighbours)])
    # FAISS's guidelines start from this many lists, and from at least 39 rows to train each.
    lists = min(4 * math.isqrt(rows), rows // 40)
    index = faiss.index_factory(WIDTH, f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    centroids = train(data[: 40 * lists], lists)
    index.quantizer.add(centroids)
    index.is_trained = True
    add_preassigned(index, data, assign(data, centroids))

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
