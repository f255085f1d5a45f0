"""These tests need the wheel installed, and download MiniLM and its reranker."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
import warpline


@pytest.fixture(scope="session")
def reference():
    """What sentence-transformers gives."""
    return json.loads((Path(__file__).parents[2] / "tests/suite/embed/reference.json").read_bytes())


@pytest.fixture(scope="session")
def known(reference):
    """Short texts, and their vectors."""
    vectors = (np.frombuffer(base64.b64decode(row), "<f2") for row in reference["minilm"]["vectors"])
    return {text: vector for text, vector in zip(reference["texts"], vectors, strict=True) if len(text) < 100}


@pytest.fixture(scope="session")
def assert_known(known):
    def check(texts, vectors):
        assert len(texts) == len(vectors) > 0
        for text, vector in zip(texts, vectors, strict=True):
            assert vector is None if text is None else np.linalg.norm(np.float32(vector) - known[text]) < 0.01, text

    return check


@pytest.fixture(scope="session")
def embedder():
    return warpline.Embedder()
