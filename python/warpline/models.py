"""The models, which cut their inputs into calls and keep several in flight."""

from __future__ import annotations

import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypedDict, overload

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from . import _native
from .arrow import ArrowArray, arrow_texts, arrow_vectors

if TYPE_CHECKING:
    import pyarrow as pa
    from typing_extensions import Unpack

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# This many calls keep the device and the tokenisers busy.
CALLS_IN_FLIGHT = 4

Floats = NDArray[np.float32]
DType = Literal["float16", "bfloat16", "float32"]


class EncodeOptions(TypedDict, total=False):
    prompt_name: str | None
    prompt: str | None
    batch_size: int
    show_progress_bar: bool | None
    normalize_embeddings: bool
    truncate_dim: int | None


@dataclass(frozen=True)
class Settings:
    model: str
    """An id on the hub, or a folder's absolute path."""
    revision: str
    device: str | None
    dtype: DType | None
    max_length: int | None


class Model:
    _IS_RERANKER: ClassVar[bool]

    def __init__(
        self,
        model_name_or_path: str | os.PathLike[str],
        *,
        device: str | None = None,
        revision: str | None = None,
        dtype: DType | None = None,
        max_length: int | None = None,
    ) -> None:
        """Loads a folder, or a model on the Hugging Face hub, onto `cuda`, `wgpu`, `cuda:N` or `wgpu:N`."""
        model = os.fspath(model_name_or_path)
        if not isinstance(model_name_or_path, str) or os.path.exists(model) or model.startswith("."):
            model = os.path.abspath(model)
        self.__setstate__(
            Settings(model, revision or "main", None if device is None else str(device), dtype, max_length)
        )

    def __getstate__(self) -> Settings:
        return self._settings

    def __setstate__(self, settings: Settings) -> None:
        self._model = _native.Model(settings, self._IS_RERANKER)
        self._facts = self._model.facts
        # A copy in another process must get the same weights, even if the branch has moved.
        self._settings = replace(settings, revision=self._facts.commit or settings.revision)
        if self.device.endswith("software)"):
            warnings.warn(f"{self.device} is far slower than a GPU", RuntimeWarning, stacklevel=1)

    def __repr__(self) -> str:
        return f"<warpline.{type(self).__name__} {self._settings.model!r} on {self.device}>"

    @property
    def device(self) -> str:
        """The GPU's name, and the back end."""
        return self._facts.device

    @property
    def revision(self) -> str | None:
        """The commit of a model from the hub."""
        return self._facts.commit

    @property
    def max_seq_length(self) -> int:
        """The most tokens that the model reads of one input. A longer one is cut."""
        return self._facts.max_tokens

    def _run(
        self, inputs: Iterator[object], count: int, prompt: str | None, prompt_name: str | None, has_bar: bool | None
    ) -> Floats:
        results = np.empty((count, self._facts.width), np.float32)
        calls: deque[tuple[Floats, _native.Call]] = deque()
        step = self._facts.call_inputs
        try:
            with tqdm(total=count, disable=not has_bar) as bar:
                for first in range(0, count, step):
                    part = list(islice(inputs, step))
                    calls.append((results[first : first + step], self._model.submit(part, first, prompt, prompt_name)))
                    while len(calls) >= (CALLS_IN_FLIGHT if first + step < count else 1):
                        rows, call = calls.popleft()
                        rows[:] = np.frombuffer(call.wait(), np.float32).reshape(rows.shape)
                        bar.update(len(rows))
        finally:
            # An exception's traceback would keep the calls, and so the device busy.
            calls.clear()
        return results


class Embedder(Model):
    """Turns texts into vectors, as `SentenceTransformer` does. Any number of threads may share one."""

    _IS_RERANKER = False

    def __init__(
        self,
        model_name_or_path: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        device: str | None = None,
        revision: str | None = None,
        dtype: DType | None = None,
        max_length: int | None = None,
    ) -> None:
        super().__init__(model_name_or_path, device=device, revision=revision, dtype=dtype, max_length=max_length)

    def get_embedding_dimension(self) -> int:
        return self._facts.width

    get_sentence_embedding_dimension = get_embedding_dimension

    @overload
    def encode(
        self, inputs: str | Iterable[str], *, convert_to_numpy: bool = ..., **options: Unpack[EncodeOptions]
    ) -> Floats: ...
    @overload
    def encode(
        self, inputs: ArrowArray, *, convert_to_numpy: Literal[True], **options: Unpack[EncodeOptions]
    ) -> Floats: ...
    @overload
    def encode(self, inputs: ArrowArray, **options: Unpack[EncodeOptions]) -> pa.FixedSizeListArray: ...
    def encode(
        self,
        inputs: Any,
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int = 32,
        show_progress_bar: bool | None = None,
        convert_to_numpy: bool = False,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
    ) -> Any:
        """Gives a vector for one text, and a row for each of many.

        An Arrow array gives an Arrow array, with a null for each null, unless `convert_to_numpy` is set.
        `batch_size` has no effect, since batches are made by their tokens.
        """
        if truncate_dim is not None and not 0 < truncate_dim <= self._facts.width:
            raise ValueError(f"truncate_dim is {truncate_dim}, and the vectors have {self._facts.width} dimensions")
        is_arrow = hasattr(inputs, "to_pylist")
        if is_arrow:
            texts, count = arrow_texts(inputs, allows_nulls=not convert_to_numpy), len(inputs)
        elif isinstance(inputs, Mapping) or (getattr(inputs, "ndim", 1) != 1 and not isinstance(inputs, str)):
            raise TypeError(f"inputs is a {type(inputs).__name__}; give one column of texts")
        else:
            listed = [inputs] if isinstance(inputs, str) else list(inputs)
            texts, count = iter(listed), len(listed)
        vectors = self._run(texts, count, prompt, prompt_name, show_progress_bar)
        vectors = np.ascontiguousarray(vectors[:, :truncate_dim])
        if normalize_embeddings:
            vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-12)[:, None]
        if is_arrow and not convert_to_numpy:
            return arrow_vectors(vectors, inputs)
        return vectors[0] if isinstance(inputs, str) else vectors


class Reranker(Model):
    """Scores how well passages answer queries, as `CrossEncoder` does. Any number of threads may share one."""

    _IS_RERANKER = True

    def predict(
        self,
        inputs: Iterable[Iterable[str]],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int = 32,
        show_progress_bar: bool | None = None,
    ) -> Floats:
        """Gives a score for each pair of a query and a passage, or for one pair alone. Higher is better.

        `batch_size` has no effect, since batches are made by their tokens.
        """
        # These would give their letters or their columns' names, and two of those look like a pair.
        if isinstance(inputs, str | Mapping) or hasattr(inputs, "columns"):
            raise TypeError(f"inputs is a {type(inputs).__name__}; give pairs, such as zip(queries, passages)")
        pairs: list[object] = list(inputs.to_pylist() if hasattr(inputs, "to_pylist") else inputs)
        is_one = bool(pairs) and isinstance(pairs[0], str)
        pairs = [pairs] if is_one else pairs
        scores = self._run(iter(pairs), len(pairs), prompt, prompt_name, show_progress_bar)
        return scores[0, 0] if is_one else scores[:, 0]
