import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import warpline


def test_lists_give_what_sentence_transformers_gives(embedder, known, assert_known):
    texts = list(known)
    vectors = embedder.encode(texts, batch_size=2, convert_to_numpy=True, show_progress_bar=False)
    assert (vectors.dtype, vectors.shape, vectors.flags.writeable) == (np.float32, (len(texts), 384), True)
    assert_known(texts, vectors)
    assert_known(texts[:1] * 2, [embedder.encode(texts[0]), embedder.encode(np.str_(texts[0]))])
    assert_known(texts, embedder.encode(np.array(texts)))
    assert embedder.encode([]).shape == (0, embedder.get_embedding_dimension())
    assert_known(texts[:1], embedder.encode([texts[0][2:]], prompt=texts[0][:2]))


def test_a_cut_vector_is_scaled_only_on_request(embedder, known):
    text, wanted = next(iter(known.items()))
    part = np.float32(wanted[:50])
    np.testing.assert_allclose(embedder.encode(text, truncate_dim=50), part, atol=2e-3)
    scaled = embedder.encode(text, truncate_dim=50, normalize_embeddings=True)
    np.testing.assert_allclose(scaled, part / np.linalg.norm(part), atol=5e-3)


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.utf8())]
)
def test_arrow_gives_arrow_with_its_nulls(embedder, known, assert_known, kind):
    texts = [None, *known, None]
    column = pa.chunked_array([pa.array(["skipped", *texts[:3]], kind), pa.array(texts[3:], kind)])[1:]
    vectors = embedder.encode(column)
    assert vectors.type == pa.list_(pa.float32(), 384)
    assert_known(texts, vectors.to_pylist())
    assert_known(texts[1:-1], embedder.encode(column[1:-1], convert_to_numpy=True))
    assert len(embedder.encode(pa.array([], kind))) == 0
    with pytest.raises(ValueError, match=f"input {len(known)} is null"):
        embedder.encode(column[1:], convert_to_numpy=True)


def test_a_null_among_a_dictionarys_values_stays_null(embedder):
    column = pa.DictionaryArray.from_arrays(pa.array([0, 1, None], pa.int8()), pa.array(["a", None]))
    assert embedder.encode(column).is_null().to_pylist() == [False, True, True]


def test_threads_share_a_model_and_rows_stay_in_order(embedder, known, assert_known):
    shortest = sorted(known, key=len)[:2]
    count = 5 * embedder._facts.call_inputs + 3
    jobs = [[shortest[pick] for pick in np.random.default_rng(seed).binomial(1, 0.1, count)] for seed in range(2)]
    with ThreadPoolExecutor() as pool:
        for texts, vectors in zip(jobs, pool.map(embedder.encode, jobs), strict=True):
            assert_known(texts, vectors)


def test_faults_are_ordinary_exceptions(embedder, tmp_path):
    far = embedder._facts.call_inputs + 1
    faults = [
        (TypeError, f"input {far} has a NoneType", lambda: embedder.encode([""] * far + [None])),
        (TypeError, "input 0 has a int", lambda: embedder.encode(pa.array([1]))),
        (TypeError, "one column", lambda: embedder.encode(pa.table({"text": ["a"]}))),
        (TypeError, "one column", lambda: embedder.encode({"text": ["a"]})),
        (ValueError, "input 1: .*surrogates", lambda: embedder.encode(["a", "\ud800"])),
        (ValueError, "no prompt", lambda: embedder.encode(["a"], prompt_name="other")),
        (ValueError, "384", lambda: embedder.encode(["a"], truncate_dim=385)),
        (ValueError, "cpu", lambda: warpline.Embedder(device="cpu")),
        (ValueError, "float16", lambda: warpline.Embedder(dtype="half")),
        ((ValueError, OSError), "config.json", lambda: warpline.Embedder(tmp_path)),
    ]
    for kind, words, fault in faults:
        with pytest.raises(kind, match=words):
            fault()


def test_a_copy_has_the_same_commit(embedder, known, assert_known):
    stored = pickle.dumps(embedder)
    assert len(stored) < 1000 and len(embedder.revision) == 40 and embedder.revision.encode() in stored
    assert_known(list(known), pickle.loads(stored).encode(known.keys()))


def test_other_threads_run_and_ctrl_c_ends_a_call(embedder, known, assert_known):
    # A job that a script starts in the background inherits an ignored SIGINT, and the call would then take hours.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer can fire only if the GIL is free.
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        embedder.encode(["many words " * 10] * 1_000_000)
    assert time.monotonic() - start < 2
    assert_known(list(known), embedder.encode(list(known)))


def test_use_after_a_fork_is_an_error():
    program = """
import os, warpline
model = warpline.Embedder()
if os.fork() == 0:
    for texts in (["a"], ["a b c"] * 999, []):
        try:
            model.encode(texts)
        except RuntimeError as error:
            print(error, flush=True)
    del model
    raise SystemExit
assert os.wait()[1] == 0 and model.encode("a").shape == (384,)
"""
    said = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, timeout=120, check=True)
    assert said.stdout.count("forked") == 2


def test_pairs_get_the_cross_encoders_scores(reference):
    wanted = reference["reranker"]
    reranker = pickle.loads(pickle.dumps(warpline.Reranker(wanted["model"])))
    short = [
        (pair, score) for pair, score in zip(wanted["pairs"], wanted["scores"], strict=True) if len(str(pair)) < 300
    ]
    pairs, scores = zip(*short, strict=True)
    mixed = reranker.predict([*pairs, ("Another query", "and passage"), pairs[0]])
    np.testing.assert_allclose([*mixed[:-2], mixed[-1]], [*scores, scores[0]], atol=0.05)
    assert reranker.predict(pairs[0]) == pytest.approx(scores[0], abs=0.05)
    assert reranker.predict([]).shape == (0,)
    with pytest.raises(TypeError, match="input 1 is not a pair"):
        reranker.predict([pairs[0], "ab"])
    columns = {"query": ["a"], "passage": ["b"]}
    for inputs in "ab", columns, pa.table(columns):
        with pytest.raises(TypeError, match="give pairs"):
            reranker.predict(inputs)


def test_a_table_gains_a_column(known, assert_known):
    step, table = warpline.EmbedColumn(column="body"), pa.table({"body": [None, *known]})
    vectors = step(table)["embedding"]
    assert_known([None, *known], vectors.to_pylist())
    # Older pyarrow cannot write Parquet from a null that spans values.
    assert vectors.chunk(0).offsets[:3].to_pylist() == [0, 0, 384]
    assert step(table[:0])["embedding"].type == pa.list_(pa.float32())
    with pytest.raises(ValueError, match="only \\['text'\\]"):
        step(pa.table({"text": ["a"]}))
    with pytest.raises(TypeError, match="batch_format"):
        step({"body": ["a"]})


def test_pytorch_shares_the_process_and_the_gpu(embedder, known, assert_known):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    ones, texts = torch.ones(2048, 2048, device="cuda"), list(known) * 2000
    with ThreadPoolExecutor() as pool:
        call = pool.submit(embedder.encode, texts)
        assert all((ones @ ones).mean().item() == 2048 for _ in range(100))
        assert_known(texts, call.result())
    other = warpline.Embedder(device="cuda")
    assert_known(texts[:3], other.encode(texts[:3]))
    del other
    assert (ones + ones).mean().item() == 2


def test_the_manuals_sample_runs():
    manual = (Path(__file__).parents[2] / "docs/corpus.md").read_text(encoding="utf-8")
    (sample,) = re.findall("```python\n(.*?)```", manual, re.DOTALL)
    exec(sample, {})
