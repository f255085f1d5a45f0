"""Arrow's strings in, and its vectors out. pyarrow is imported only for a caller who has given its arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa

# The rows that are converted to Python strings at a time.
STEP = 1024


class ArrowArray(Protocol):
    """`pyarrow.Array` or `pyarrow.ChunkedArray`."""

    def to_pylist(self) -> list[Any]: ...


def arrow_texts(column: pa.Array, allows_nulls: bool) -> Iterator[object]:
    if not hasattr(column, "type"):
        raise TypeError(f"inputs is a {type(column).__name__}; give one column of texts")
    if not allows_nulls and (nulls := null_rows(column)).any():
        raise ValueError(f"input {nulls.argmax()} is null, which a NumPy array cannot say")
    # A null's vector is hidden later, so any text can hold its place.
    parts = (column.slice(first, STEP).to_pylist() for first in range(0, len(column), STEP))
    return ("-" if text is None else text for part in parts for text in part)


def arrow_vectors(vectors: NDArray[np.float32], texts: pa.Array) -> pa.FixedSizeListArray:
    """Fixed-size lists that share the memory of `vectors`, with a null for each null text."""
    import pyarrow as pa

    nulls = null_rows(texts)
    mask = pa.array(nulls) if nulls.any() else None
    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.reshape(-1)), vectors.shape[1], mask=mask)


def variable_lists(vectors: pa.FixedSizeListArray) -> pa.ListArray:
    """As `list<float>`, with no values under a null. A cast keeps some, which pyarrow 21 cannot write to Parquet."""
    import pyarrow as pa

    nulls = null_rows(vectors)
    offsets = np.concatenate([[0], np.cumsum(~nulls)]) * vectors.type.list_size
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), vectors.flatten(), mask=pa.array(nulls))


def null_rows(column: pa.Array) -> NDArray[np.bool_]:
    import pyarrow as pa

    nulls = column.is_null()
    if pa.types.is_dictionary(column.type):
        # A null may be one of the dictionary's values, which `is_null` misses in pyarrow 21.
        chunks = getattr(column, "chunks", [column])
        nulls = pa.chunked_array([it.dictionary.is_null().take(it.indices) for it in chunks], pa.bool_())
        nulls = nulls.fill_null(True)
    return np.asarray(nulls.to_numpy(zero_copy_only=False), bool)
