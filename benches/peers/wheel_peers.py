"""Times the wheel on Arrow arrays: with the BERT-base that our run has left, and beside sentence-transformers.

Both libraries are in this one process, on one GPU. The wheel's own rows are added to WARPLINE_BENCH_OUT.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import warpline
from sentence_transformers import SentenceTransformer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PARAGRAPHS = 8192


def seconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main(folder: Path) -> None:
    timings = Path(os.environ["WARPLINE_BENCH_OUT"])
    rows = map(json.loads, timings.read_text(encoding="utf-8").splitlines())
    library = next(row for row in rows if row["workload"] == "corpus parquet, in process")
    column = pq.read_table(folder / "paragraphs.parquet")["text"]

    bert, quarter = warpline.Embedder(folder / "bert-base", device="cuda"), column[: len(column) // 4]
    bert.encode(column[:PARAGRAPHS])
    cost = seconds(lambda: bert.encode(quarter)) * len(column) / len(quarter)
    ours = [library | {"workload": "corpus wheel, in process"}, library | {"workload": "corpus wheel", "cost": cost}]

    minilm, theirs = warpline.Embedder(MINILM, device="cuda"), SentenceTransformer(MINILM, device="cuda").half()
    texts = column[:PARAGRAPHS].to_pylist()
    cosines = np.sum(minilm.encode(texts) * theirs.encode(texts, batch_size=256), axis=1)
    assert cosines.min() > 0.998, cosines.min()
    cost = statistics.median(seconds(lambda: minilm.encode(texts)) for _ in range(5))
    ours.append(library | {"workload": "corpus wheel minilm", "amount": len(texts), "cost": cost})
    cost = min(seconds(lambda: theirs.encode(texts, batch_size=256)) for _ in range(2))
    print(json.dumps({"workload": "corpus wheel minilm", "peer": "sentence-transformers f16", "cost": cost}))
    with timings.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in ours)


if __name__ == "__main__" and (Path(sys.argv[1]) / "paragraphs.parquet").exists():
    main(Path(sys.argv[1]))
