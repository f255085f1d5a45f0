"""What is measured: each workload's place on the page, its targets, and what bounds it."""

from dataclasses import dataclass

RUNTIME, ARRAYS, DATA = "Runtime", "Arrays", "Kernels in Rust, and data operations"
PRODUCTS, TRANSFORMS, COMPRESSION = "Matrix products", "Transforms", "Compression"
EMBEDDING, INDEX = "Text embedding", "The index"


@dataclass(frozen=True)
class Workload:
    section: str
    label: str
    # The least, and the hoped for, share of the peer's speed, on CUDA at the device's own tier.
    must: float | None = None
    goal: float | None = None
    # The ceiling that applies: "memory", "bus", "tensor" or "f32".
    bound: str | None = None
    # The GB or TFLOP that one of its unit needs. For a latency, that the whole needs.
    work: float = 1.0
    # The least share of our CUDA path's speed on wgpu.
    wgpu_must: float | None = None


def product(name: str, must: float, goal: float, note: str = "") -> dict[str, Workload]:
    bound = {"f32": "f32", "f16": "tensor", "bf16": "tensor"}.get(name.split()[0])
    return {f"matmul {name}": Workload(PRODUCTS, name.replace("x", "×") + note, must, goal, bound)}


def fft(length: int, must: float | None = None, goal: float | None = None, label: str = "") -> dict[str, Workload]:
    wgpu_must = 0.8 if must and length <= 4096 else None
    return {f"fft {length}": Workload(TRANSFORMS, f"FFT {label or length}", must, goal, "memory", 1, wgpu_must)}


def codec(name: str, must: float, goal: float) -> dict[str, Workload]:
    key = name.lower()
    rows = {
        f"{key} decompress source": Workload(COMPRESSION, f"{name}, decompress source", 1, 2, "memory", 1, 0.3),
        f"{key} compress source": Workload(COMPRESSION, f"{name}, compress source", must, goal, "memory"),
        f"{key} size source": Workload(COMPRESSION, f"{name}, size of source", 0.97),
    }
    for kind in ["binary", "noise"]:
        for verb in ["decompress", "compress"]:
            rows[f"{key} {verb} {kind}"] = Workload(COMPRESSION, f"{name}, {verb} {kind}", bound="memory")
    return rows | {f"{key} size binary": Workload(COMPRESSION, f"{name}, size of binary")}


def encoder(key: str, name: str, layers: int, hidden: int, must: float, goal: float) -> dict[str, Workload]:
    def teraflops(tokens: int) -> float:
        return layers * tokens * hidden * (24 * hidden + 4 * tokens) / 1e12

    return {
        f"embed {key} 256x128": Workload(EMBEDDING, f"{name}, 256 × 128", must, goal, "tensor", teraflops(128), 0.3),
        f"embed {key} 1x16": Workload(EMBEDDING, f"{name}, 1 × 16", 1, 1.6, wgpu_must=0.3),
    }


def model(key: str, name: str, *targets: tuple[float, float]) -> dict[str, Workload]:
    shapes = zip(["64x512", "4x8192", "1x32"], [*targets, (1.5, 2.5)], strict=True)
    return {
        f"embed {key} {shape}": Workload(EMBEDDING, f"{name}, {shape.replace('x', ' × ')}, bf16", *target)
        for shape, target in shapes
    }


def index(size: str, has_targets: bool) -> dict[str, Workload]:
    rows: list[tuple[str, str, float | None, float | None]] = [
        ("quantized, 1 query", "quantized, 1 query", 1.4, 2),
        ("quantized, 256 queries", "quantized, 256 queries", 1.4, 2),
        ("quantized, recall at effort 1", "quantized, recall", 1, None),
        ("quantized, size", "quantized, size beside f16", 1, None),
        ("clustered, 1 query", "clustered, 1 query", 6, 20),
        ("clustered, 10,000 queries", "clustered, 10,000 queries", 8, 30),
        ("clustered, 1 query, beside faiss", "clustered, 1 query", None, None),
        ("clustered, 10,000 queries, beside faiss", "clustered, 10,000 queries", None, None),
        ("clustered, recall at effort 1", "clustered, recall", 1, None),
        ("clustered, build", "clustered, build", 1, 5),
    ]
    return {
        f"index {size} {key}": Workload(INDEX, f"{size.upper()}, {label}", *((must, goal) if has_targets else ()))
        for key, label, must, goal in rows
    }


ATTENTION = {
    f"attention {shape} {heads}": Workload(
        EMBEDDING, f"Attention {shape.replace('x', ' × ')}, {label}", *target, "tensor"
    )
    for shape, target in [("64x512", (0.85, 1.1)), ("4x8192", (0.9, 1.15))]
    for heads, label in [("16x64", "16 heads of 64"), ("8x128 causal", "16 and 8 of 128, causal")]
}
DATA_GB = (1 << 20) * 384 * 2 / 1e9
WORKLOADS = {
    "enqueue": Workload(RUNTIME, "Enqueue a small operation, with its allocation", 0.7, 0.95),
    "launch and wait": Workload(RUNTIME, "Launch and wait", 0.7, 1),
    "upload from a slice": Workload(RUNTIME, "Upload 256 MiB from a slice", 2, 6, "bus"),
    "upload from a host buffer": Workload(RUNTIME, "Upload from a host buffer", 0.95, 1, "bus"),
    "download to a host buffer": Workload(RUNTIME, "Download to a host buffer", 0.95, 1, "bus"),
    "start to first product": Workload(RUNTIME, "Start to first product, with no JIT cache", 1, 3),
    "map f32": Workload(ARRAYS, "relu(x·y+x)/2, f32", 0.97, 1.02, "memory", 1, 0.8),
    "sum f32": Workload(ARRAYS, "Sum, f32", 0.97, 1.02, "memory", 1, 0.8),
    "prefix sum u32": Workload(ARRAYS, "Prefix sum, u32", 0.95, 1.1, "memory", 1, 0.3),
    "sort u32 keys": Workload(ARRAYS, "Sort u32 keys", 0.85, 1.1, "memory", 8, 0.3),
    "sort u32 pairs": Workload(ARRAYS, "Sort u32 pairs", 0.85, 1.1, "memory", 16, 0.3),
    "transpose f32": Workload(ARRAYS, "Transpose 16384², f32", 0.95, 1.03, "memory", 1, 0.8),
    "softmax f16": Workload(ARRAYS, "Softmax 65536×4096, f16", 1.4, 1.65, "memory", 1, 0.8),
    "layer norm f16": Workload(ARRAYS, "Layer norm 65536×4096, f16", 1, 1.08, "memory"),
    "top 100 f32": Workload(ARRAYS, "Top 100 of 256×2²⁰, f32", 4, 8, "memory", 1, 0.3),
    "nearest, 256 queries": Workload(ARRAYS, "Nearest 10 of 2²⁰×384 f16, 256 queries", 3, 6, "memory", DATA_GB),
    "nearest, 1 query": Workload(ARRAYS, "Nearest 10, 1 query", 1.1, 1.3, "memory", DATA_GB),
    "tiled transpose": Workload(DATA, "Transpose 8192² in tiles of 32, in the language", 0.85, 1, "memory"),
    "tiled transpose of 64": Workload(DATA, "The same, in tiles of 64", bound="memory"),
    "row softmax": Workload(DATA, "Row softmax 8192², in the language", 0.85, 1, "memory"),
    "define a kernel, to its first result": Workload(DATA, "Define that kernel, to its first result", 1, 3),
    "select by a mask": Workload(DATA, "Select half of 2²⁶ by a mask", 1.2, 2, "memory", 7),
    "unique": Workload(DATA, "Unique, 65,536 keys among 2²⁶", 1.2, 2, "memory", 4),
    "bincount": Workload(DATA, "Bincount of 2²⁶, 65,536 bins", 1, 3, "memory", 4),
    "searchsorted": Workload(DATA, "Search 2²⁰ sorted keys for 2²⁶", 1, 3, "memory", 8),
    "scatter-add": Workload(DATA, "Scatter-add 2²⁶ to 65,536 places, repeatably", 4, 12, "memory", 8),
    "median": Workload(DATA, "Median of 2²⁶", 3, 7, "memory", 4),
    "convolve 31 taps": Workload(DATA, "Convolve 2²⁶ with 31 taps", 3, 7, "memory", 8),
    **product("f16 4096x4096x4096", 0.92, 1.05),
    **product("f16 8192x8192x8192", 0.92, 1.05),
    **product("bf16 4096x4096x4096", 0.92, 1.05),
    **product("f16 32768x1536x384", 0.92, 1.2),
    **product("f16 32768x768x3072", 0.92, 1.05),
    **product("f16 1024x1024x1024", 0.8, 1.05, ", replayed"),
    **product("f16 16x4096x4096", 0.8, 1.05, ", replayed"),
    **product("f16 4095x4097x4093", 2, 4),
    **product("f32 4096x4096x4096", 0.8, 1),
    **product("e4m3 4096x4096x4096", 0.9, 1.15, ", scaled"),
    **product("e4m3 32768x3072x1024", 0.9, 1.15, ", scaled"),
    **product("i8 4096x4096x4096", 1, 1.5, ", scaled"),
    **fft(64),
    **fft(256, 0.95, 1.02),
    **fft(1000, 0.7, 1),
    **fft(1024, 0.95, 1.02),
    **fft(2048),
    **fft(3000),
    **fft(4096, 0.95, 1.02),
    "rfft 4096": Workload(TRANSFORMS, "FFT 4096, real", 0.9, 1.02, "memory", 1, 0.8),
    **fft(4099, 1, 3, "4099, a prime"),
    **fft(8192),
    **fft(16384, 0.8, 1.1),
    **fft(65536),
    **fft(1 << 20, 0.8, 1.1, "2²⁰"),
    **fft(1 << 24, 0.8, 1.1, "2²⁴"),
    "sparse 2^26": Workload(TRANSFORMS, "Sparse 2²⁶, Auto", 5, 20, "memory", (8 << 26) / 1e9),
    **{
        f"sparse 2^{power}, {method.lower()}": Workload(TRANSFORMS, f"Sparse 2{raised}, {method}")
        for power, raised in [(20, "²⁰"), (22, "²²"), (24, "²⁴"), (26, "²⁶")]
        for method in ["Dense", "Sublinear"]
    },
    **codec("GDeflate", 0.7, 1.5),
    **codec("LZ4", 0.9, 2),
    "lz4 compress file to file": Workload(COMPRESSION, "LZ4, compress file to file", 1, 2),
    "lz4 decompress file to file": Workload(COMPRESSION, "LZ4, decompress file to file", 1, 2),
    **encoder("minilm", "MiniLM-L6", 6, 384, 1.25, 2),
    **encoder("bert-base", "BERT-base", 12, 768, 1.1, 1.5),
    "embed minilm bf16 256x128": Workload(EMBEDDING, "MiniLM-L6, 256 × 128, bf16"),
    "embed minilm paragraphs": Workload(EMBEDDING, "MiniLM-L6, paragraphs", 3, 15, wgpu_must=0.3),
    "tokenize paragraphs, one thread": Workload(EMBEDDING, "Tokenising them, on one thread"),
    **ATTENTION,
    **model("modernbert", "ModernBERT-base", (1.25, 1.6), (1.05, 1.3)),
    **model("qwen3", "Qwen3-Embedding-0.6B", (1.15, 1.4), (1, 1.25)),
    "embed qwen3 64x512 e4m3": Workload(EMBEDDING, "Qwen3-Embedding-0.6B, 64 × 512, e4m3", 1.5, 2.1),
    "load qwen3": Workload(EMBEDDING, "Load it from the page cache, to its first vector", 1, 3),
    "embed modernbert paragraphs": Workload(EMBEDDING, "ModernBERT-base, paragraphs by byte-level BPE", 0.85, 0.97),
    "serve bert-base base64": Workload(EMBEDDING, "BERT-base over HTTP, 32 paragraphs a request, base64", 0.85, 0.95),
    "serve bert-base float": Workload(EMBEDDING, "The same, as JSON floats", 0.7, 0.9),
    "serve query": Workload(EMBEDDING, "A query to ModernBERT-base among 8,192-token texts, 99th percentile", 1, 3),
    "corpus parquet": Workload(EMBEDDING, "BERT-base, a million paragraphs from Parquet to Parquet", 0.85, 0.97),
    "corpus parquet, memory": Workload(EMBEDDING, "The same, peak resident memory"),
    "corpus wheel": Workload(EMBEDDING, "BERT-base by the wheel, on an Arrow array", 0.85, 0.97),
    "corpus wheel minilm": Workload(EMBEDDING, "MiniLM-L6 by the wheel, on a list of paragraphs"),
    "index by label": Workload(INDEX, "Exact, 2²⁰ rows, 256 queries with a label each", 0.7, 3),
    "index by cosine": Workload(INDEX, "Exact, 2²⁰ rows, 256 queries by cosine", 0.95, 1),
    **index("10m", has_targets=True),
    **index("1m", has_targets=False),
}
HEADLINES = [
    "embed modernbert 64x512",
    "embed qwen3 64x512",
    "embed minilm 256x128",
    "nearest, 256 queries",
    "index 10m clustered, 10,000 queries",
    "matmul f16 4096x4096x4096",
    "sort u32 pairs",
    "fft 4096",
    "gdeflate decompress source",
]


@dataclass(frozen=True)
class Capped:
    """A must under a cap on the tier, or on wgpu."""

    must: float
    # One of our own rows from the same run, by its workload, back end and tier. Without it, the peer's row.
    beside: tuple[str, str, str | None] | None = None


LARGE_PRODUCTS = [f"matmul f16 {shape}" for shape in ("4096x4096x4096", "32768x768x3072", "32768x1536x384")]
MINILM, BERT_BASE = "embed minilm 256x128", "embed bert-base 256x128"
# By tier, which is None on wgpu, and workload.
OTHER_MUSTS: dict[tuple[str | None, str], Capped] = {
    **{("80", name): Capped(1) for name in LARGE_PRODUCTS},
    **{("80", name): Capped(0.85) for name in ATTENTION},
    ("80", "nearest, 256 queries"): Capped(2.5),
    ("80", MINILM): Capped(0.55, (MINILM, "cuda", "90a")),
    ("80", BERT_BASE): Capped(0.5, (BERT_BASE, "cuda", "90a")),
    **{("75", name): Capped(0.55, (name, "cuda", "80")) for name in [*LARGE_PRODUCTS, MINILM, BERT_BASE]},
    (None, "matmul f16 4096x4096x4096"): Capped(0.45),
    (None, "tiled transpose"): Capped(0.85),
    (None, "row softmax"): Capped(0.85),
    (None, "define a kernel, to its first result"): Capped(1),
    (None, "nearest, 256 queries"): Capped(2),
    (None, "embed minilm bf16 256x128"): Capped(0.7, (MINILM, "wgpu", None)),
}
