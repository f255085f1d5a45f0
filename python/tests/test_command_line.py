"""`warpline embed`, between pyarrow's writer and its reader. WARPLINE names the program."""

import datetime
import decimal
import json
import os
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.skipif("WARPLINE" not in os.environ, reason="WARPLINE is not set")


def test_pyarrow_gets_its_columns_back(embedder, known, assert_known, tmp_path):
    texts = [None, *known]
    cells = {
        "when": datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
        "price": decimal.Decimal("1.25"),
        "nested": {"tags": ["a", None], "size": 1},
        "bytes": b"\xff",
    }
    table = pa.table({name: [cell, None] * len(texts) for name, cell in cells.items()})[: len(texts)]
    table = table.append_column("text", pa.array(texts).dictionary_encode())
    table = table.replace_schema_metadata({"licence": "CC0", "org.apache.spark.sql.parquet.row.metadata": "{}"})
    pq.write_table(table, tmp_path / "in.parquet", compression="zstd", write_page_checksum=True)
    subprocess.run([os.environ["WARPLINE"], "embed", "in.parquet", "-o", "out.parquet"], cwd=tmp_path, check=True)

    written = pq.read_table(tmp_path / "out.parquet")
    assert_known(texts, written["embedding"].to_pylist())
    assert written.drop_columns("embedding").to_pylist() == table.to_pylist()
    assert written.schema.types[:-1] == pq.read_schema(tmp_path / "in.parquet").types
    assert json.loads(written.schema.metadata[b"warpline"])["revision"] == embedder.revision
    assert set(pq.read_metadata(tmp_path / "out.parquet").metadata) == {b"ARROW:schema", b"licence", b"warpline"}


def test_other_writers_types_keep_their_meaning(tmp_path):
    cells = {
        "text": ["a"],
        "times": [[datetime.datetime(1, 1, 1), datetime.datetime(9999, 12, 31, 1, 2, 3, 4)]],
        "day": pa.array([datetime.date(2020, 1, 2)], pa.date64()),
        "id": pa.array([bytes(range(16))], pa.uuid()),
        "json": pa.array(["{}"], pa.json_()),
    }
    table = pa.table(cells)
    (tmp_path / "in").mkdir()
    for name, has_schema in ("arrow.parquet", True), ("spark.parquet", False):
        pq.write_table(table, tmp_path / "in" / name, use_deprecated_int96_timestamps=True, store_schema=has_schema)
    subprocess.run([os.environ["WARPLINE"], "embed", "in", "-o", "out"], cwd=tmp_path, check=True)
    for name in "arrow.parquet", "spark.parquet":
        assert pq.read_table(tmp_path / "out" / name).drop_columns("embedding").to_pylist() == table.to_pylist()
        leaves = pq.read_metadata(tmp_path / "out" / name).schema
        assert {"UUID", "JSON"} <= {leaf.logical_type.type for leaf in leaves}
