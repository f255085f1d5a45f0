"""Each client library's results, against those of sentence-transformers and transformers."""

import math
from collections.abc import Callable, Sequence

import cohere
import httpx
import openai
from huggingface_hub import InferenceClient
from langchain_openai import OpenAIEmbeddings
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference as TextEmbeddingsReranker
from pydantic import SecretStr

from .process import KEY, REFERENCE, assert_reference

NAMES = ["minilm", "reranker", "classifier"]
FLAGS = [part for name in NAMES for part in ("--model-id", REFERENCE[name]["model"], "--served-model-name", name)]
TEXTS: list[str] = REFERENCE["texts"][:3]
QUERY: str = REFERENCE["reranker"]["pairs"][0][0]
PASSAGES: list[str] = [passage for _, passage in REFERENCE["reranker"]["pairs"][:4]]


def assert_vectors(vectors: Sequence[Sequence[float]], width: int = 384) -> None:
    assert [len(vector) for vector in vectors] == [width] * len(TEXTS)
    for index, vector in enumerate(vectors):
        assert_reference(vector, index)


def assert_ranks(ranks: Sequence[tuple[int, float | None]]) -> None:
    """The two best passages, with the sigmoids of their logits."""
    assert [index for index, _ in ranks] == [3, 1], ranks
    for index, score in ranks:
        assert score and abs(math.log(score / (1 - score)) - REFERENCE["reranker"]["scores"][index]) < 0.05, ranks


def assert_refused(request: Callable[[], object], kind: type[openai.APIStatusError], words: str) -> None:
    try:
        request()
    except kind as error:
        assert isinstance(error.body, dict) and words in error.body["message"], error
    else:
        raise AssertionError(f"no refusal that names {words}")


def check_hub(url: str) -> None:
    client = InferenceClient(url, token=KEY)
    assert_vectors([client.feature_extraction(text)[0].tolist() for text in TEXTS])
    long = client.feature_extraction(REFERENCE["texts"][7], truncate=True, truncation_direction="right")
    assert_reference(long[0].tolist(), 7)
    cosines = client.sentence_similarity(TEXTS[0], TEXTS, model=f"{url}/similarity")
    assert abs(cosines[0] - 1) < 1e-4 and max(cosines[1:]) < 0.5, cosines
    assert InferenceClient(url, provider="hf-inference", token=KEY).get_endpoint_info()["max_input_length"] == 256


def check_classifier(url: str) -> None:
    """InferenceClient cannot read text-embeddings-inference's answer for one text, so this uses no library."""
    no, yes = REFERENCE["classifier"]["logits"][:2]
    body, headers = {"inputs": REFERENCE["classifier"]["texts"][0]}, {"Authorization": f"Bearer {KEY}"}
    best = httpx.post(f"{url}/models/classifier/predict", json=body, headers=headers, timeout=120).json()[0]
    assert best["label"] == "POSITIVE" and abs(best["score"] - 1 / (1 + math.exp(no - yes))) < 1e-4, best


def check_openai(url: str) -> None:
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)
    create = client.embeddings.create
    assert [model.id for model in client.models.list()] == NAMES
    # Unless told otherwise, the client asks for base64.
    for answer, width in [
        (create(model="minilm", input=TEXTS), 384),
        (create(model="minilm", input=TEXTS, encoding_format="float", dimensions=128), 128),
        (create(model="minilm", input=REFERENCE["minilm"]["ids"][:3]), 384),
    ]:
        assert_vectors([item.embedding for item in answer.data], width)
        assert answer.usage.total_tokens == sum(map(len, REFERENCE["minilm"]["ids"][:3]))
    assert_refused(lambda: create(model="other", input="a"), openai.NotFoundError, "minilm")
    assert_refused(client.with_options(api_key="wrong").models.list, openai.AuthenticationError, "API key")
    # These are OpenAI's ids, as LangChain sends them by default.
    assert_refused(lambda: create(model="minilm", input=[[791, 5542]]), openai.UnprocessableEntityError, "LangChain")


def check_langchain(url: str) -> None:
    client = OpenAIEmbeddings(
        model="minilm", base_url=f"{url}/v1", api_key=SecretStr(KEY), check_embedding_ctx_length=False
    )
    assert_vectors(client.embed_documents(TEXTS))
    assert_reference(client.embed_query(TEXTS[0]), 0)


def check_llama_index(url: str) -> None:
    native = TextEmbeddingsInference(model_name="minilm", base_url=url, auth_token=KEY)
    for client in native, OpenAIEmbedding(model_name="minilm", api_base=f"{url}/v1", api_key=KEY):
        assert_vectors(client.get_text_embedding_batch(TEXTS))
    nodes = [NodeWithScore(node=TextNode(id_=str(index), text=text)) for index, text in enumerate(PASSAGES)]
    reranker = TextEmbeddingsReranker(base_url=url, auth_token=f"Bearer {KEY}", top_n=2)
    assert_ranks([(int(node.id_), node.score) for node in reranker.postprocess_nodes(nodes, query_str=QUERY)])


def check_cohere(url: str) -> None:
    for client in cohere.Client(KEY, base_url=url), cohere.ClientV2(KEY, base_url=url):
        answer = client.rerank(model="reranker", query=QUERY, documents=PASSAGES, top_n=2)
        assert_ranks([(result.index, result.relevance_score) for result in answer.results])


def check(url: str) -> None:
    for check_one in check_hub, check_classifier, check_openai, check_langchain, check_llama_index, check_cohere:
        check_one(url)
