"""Text embedding and reranking on the GPU, with sentence-transformers' names."""

from ._native import __version__
from .batches import EmbedColumn
from .models import Embedder, Reranker

__all__ = ["EmbedColumn", "Embedder", "Reranker", "__version__"]
