"""The example, on a cluster of two nodes on loopback."""

import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from ray.cluster_utils import Cluster

EXAMPLE = Path(__file__).parents[1] / "examples/embed_with_ray.py"
SHARDS, ROWS = 24, 8


def workers(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    titles = ((child, " ".join(child.cmdline())) for child in raylet.children() if child.status() != "zombie")
    return [child for child, title in titles if title.startswith("ray::MapWorker")]


def test_every_row_comes_out_once_though_a_worker_is_killed(known, assert_known, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Otherwise Ray swaps a loopback address for the host's own, on Linux too.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    choices, source, destination = [None, *sorted(known, key=len)[:3]], tmp_path / "in", tmp_path / "out"
    texts = [choices[(row + row * row // 7) % len(choices)] for row in range(SHARDS * ROWS)]
    table = pa.table({"id": range(len(texts)), "text": texts})
    source.mkdir()
    for shard in range(SHARDS):
        pq.write_table(table.slice(shard * ROWS, ROWS), source / f"{shard}.parquet")

    # Each node has room for one worker, and for a task that reads or writes.
    cluster, room = Cluster(), {"num_cpus": 3, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    try:
        nodes = [cluster.add_node(include_dashboard=False, **room), cluster.add_node(**room)]
        options = f"--workers 2 --gpus-each 0 --cpus-each 2 --batch-size {ROWS}"
        command = [sys.executable, EXAMPLE, source, destination, *options.split()]
        job = subprocess.Popen(command, env=os.environ | {"RAY_ADDRESS": cluster.address})
        try:
            deadline = time.monotonic() + 100
            while len(list(destination.glob("*.parquet"))) < 2:
                assert job.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            assert [len(workers(node)) for node in nodes] == [1, 1]
            workers(nodes[1])[0].kill()
            written = len(list(destination.glob("*.parquet")))
            assert job.wait(300) == 0
        finally:
            job.kill()
    finally:
        cluster.shutdown()

    assert written < len(list(destination.glob("*.parquet"))), "the worker was killed after the job's end"
    found = pq.read_table(destination).sort_by("id")
    assert found.select(["id", "text"]).to_pylist() == table.to_pylist()
    assert_known(texts, found["embedding"].to_pylist())
