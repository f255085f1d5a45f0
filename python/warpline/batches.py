"""The class that Ray Data's `map_batches` makes in each of its actors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .arrow import variable_lists
from .models import DEFAULT_MODEL, DType, Embedder, EncodeOptions

if TYPE_CHECKING:
    import pyarrow as pa
    from typing_extensions import Unpack


class EmbedColumn:
    """Adds a column of vectors to an Arrow table. A null text gives a null vector. `options` are those of `encode`."""

    def __init__(
        self,
        model_name_or_path: str = DEFAULT_MODEL,
        *,
        column: str = "text",
        output_column: str = "embedding",
        revision: str | None = None,
        dtype: DType | None = None,
        max_length: int | None = None,
        **options: Unpack[EncodeOptions],
    ) -> None:
        self._embedder = Embedder(model_name_or_path, revision=revision, dtype=dtype, max_length=max_length)
        self._column, self._output_column, self._options = column, output_column, options

    def __call__(self, batch: pa.Table) -> pa.Table:
        import pyarrow as pa

        if not isinstance(batch, pa.Table):
            raise TypeError(f'the batch is a {type(batch).__name__}; pass batch_format="pyarrow" to map_batches')
        if self._column not in batch.column_names:
            raise ValueError(f"there is no column {self._column!r}, only {batch.column_names}")
        if self._output_column in batch.column_names:
            raise ValueError(f"there is already a column {self._output_column!r}; give another output_column")
        vectors = self._embedder.encode(batch[self._column], **self._options)
        # Many readers of Parquet refuse a null in a column of fixed-size lists.
        return batch.append_column(self._output_column, variable_lists(vectors))
