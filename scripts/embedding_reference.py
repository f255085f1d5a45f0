"""Writes tests/suite/embed/reference.json: what sentence-transformers gives, in float32 on the host.

Needs `pip install sentence-transformers`. A case may lay files over its model, to change its settings.
"""

import base64
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer

Case = dict[str, Any]

OUTPUT = Path(__file__).parent.parent / "tests/suite/embed/reference.json"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FERRY = (
    "The night ferry left the harbour at 11:40, carrying forty-two passengers, a crate of Bramley apples and one "
    "unaccompanied cello. By dawn the wind had backed to the north-east, and the purser was serving tea. "
)
# The large models embed only the first few, which a software adapter can afford.
TEXTS = [
    "A Cat sat on the mat.",
    "",
    "Crème brûlée à São Paulo: naïve, İstanbul, Straße. 東京は晴れです。Привет, мир! مرحبا 🙂",
    FERRY * 3,
    "  spaces\tand\r\nbreaks\u00a0and\u200b\x0cinvisibles ",
    "Literal [SEP], [mask] and <pad> or <mask> in a text; don't_split=a+b... ##ing",
    "x" * 101 + " pneumonoultramicroscopicsilicovolcanoconiosis e\u0301 \u0301",
    FERRY * 80,
]
QUERY = "When did the ferry leave?"


def modules(*kinds: str) -> list[Case]:
    return [
        {"idx": i, "name": str(i), "path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(["Transformer", "Pooling", *kinds])
    ]


def pooling(**settings: object) -> Case:
    return {"1_Pooling/config.json": {"word_embedding_dimension": 384, **settings}}


PROMPTS = {"prompts": {"query": "Find this: ", "other": "x "}, "default_prompt_name": "query"}
FLAGS = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
DENSE = {"in_features": 384, "out_features": 100, "activation_function": "torch.nn.modules.activation.Tanh"}
CASES: dict[str, Case] = {
    "minilm": {"model": MINILM, "embedded": len(TEXTS)},
    "distilbert": {"model": "distilbert/distilbert-base-uncased", "embedded": 3},
    "roberta": {"model": "FacebookAI/roberta-base", "embedded": 3},
    "xlm-roberta": {"model": "FacebookAI/xlm-roberta-base", "embedded": 3},
    "mpnet": {"model": "sentence-transformers/all-mpnet-base-v2", "embedded": 4},
    "every pooling": {
        "files": {"modules.json": modules(), **pooling(**{f"pooling_mode_{flag}": True for flag in FLAGS})},
        "embedded": 2,
    },
    "a prompt that is pooled": {"files": {"config_sentence_transformers.json": PROMPTS}},
    "a prompt that is not pooled": {
        "files": {
            "config_sentence_transformers.json": PROMPTS,
            **pooling(pooling_mode=["weightedmean", "cls", "mean"], include_prompt=False),
        },
        "embedded": 2,
    },
    "a dense layer and a cut": {
        "files": {
            "modules.json": modules("Dense", "Normalize"),
            "2_Dense/config.json": DENSE,
            "config_sentence_transformers.json": {"truncate_dim": 70},
        }
    },
    "case kept": {"files": {"tokenizer_config.json": {"do_lower_case": False, "model_max_length": 512}}},
    "case dropped first, and a short limit": {
        "files": {
            "tokenizer_config.json": {"do_lower_case": False},
            "sentence_bert_config.json": {"max_seq_length": 12, "do_lower_case": True},
        }
    },
}


def lay_out(case: Case, folder: Path) -> None:
    source = snapshot_download(case["model"], allow_patterns=["*.json", "model.safetensors"])
    shutil.copytree(source, folder, dirs_exist_ok=True)
    for name, contents in case["files"].items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents), encoding="utf-8")
    if "2_Dense/config.json" in case["files"]:
        # The tests make the same numbers.
        values = ((np.arange(100 * 384) * 37 % 101 - 50) / 512).astype(np.float32)
        weights = {"linear.weight": values.reshape(100, 384), "linear.bias": values[:100].copy()}
        save_file(weights, folder / "2_Dense/model.safetensors")


def embedded(stated: Case) -> Case:
    case: Case = {"model": MINILM, "files": {}, "embedded": 3, **stated}
    with tempfile.TemporaryDirectory() as folder:
        lay_out(case, Path(folder))
        model = SentenceTransformer(folder, device="cpu")
        vectors = model.encode(TEXTS[: case.pop("embedded")]).astype("<f2")
        ids = [model.preprocess([text])["input_ids"][0].tolist() for text in (TEXTS if "model" in stated else [])]
    return {**case, "ids": ids, "vectors": [base64.b64encode(row.tobytes()).decode() for row in vectors]}


def reranked() -> Case:
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pairs = [(QUERY, text) for text in TEXTS] + [(FERRY * 7, FERRY * 6)]
    return {"model": name, "pairs": pairs, "scores": CrossEncoder(name, device="cpu").predict(pairs).tolist()}


def main() -> None:
    parts: dict[str, object] = {
        "made with": f"sentence-transformers {sentence_transformers.__version__}",
        "texts": TEXTS,
    }
    parts |= {"reranker": reranked(), **{name: embedded(case) for name, case in CASES.items()}}
    lines = (f"{json.dumps(name)}:{json.dumps(part, separators=(',', ':'))}" for name, part in parts.items())
    OUTPUT.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
