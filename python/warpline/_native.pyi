from collections.abc import Sequence
from typing import final

from .models import Settings

__all__ = ["Call", "Facts", "Model", "__version__"]
__version__: str

@final
class Facts:
    @property
    def commit(self) -> str | None: ...
    @property
    def device(self) -> str: ...
    @property
    def width(self) -> int: ...
    @property
    def max_tokens(self) -> int: ...
    @property
    def call_inputs(self) -> int: ...

@final
class Call:
    def wait(self) -> bytes: ...

@final
class Model:
    def __new__(cls, settings: Settings, is_reranker: bool) -> Model: ...
    @property
    def facts(self) -> Facts: ...
    def submit(self, inputs: Sequence[object], first: int, prompt: str | None, prompt_name: str | None) -> Call: ...
