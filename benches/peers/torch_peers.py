"""Times PyTorch, and through it cuBLAS and cuFFT, as `benches/suite` times ours. Prints a line of JSON each."""

import json
import os
import re
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

SAMPLES, WARM_UP, MEASUREMENT = 10, 0.1, 0.3
REPLAYED = 50
SHRINK = int(os.environ.get("WARPLINE_BENCH_SHRINK", 0))
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
Step = Callable[[], object]


def is_wanted(workload: str) -> bool:
    return workload.startswith("ceiling") or bool(re.search(os.environ.get("WARPLINE_BENCH_FILTER", ""), workload))


def device_seconds(step: Step, count: int) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    step()
    start.record()
    for _ in range(count):
        step()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def host_seconds(step: Step, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
        torch.cuda.synchronize()
    return time.perf_counter() - start


def measure(
    workload: str, peer: str, step: Step, clock: Callable[[Step, int], float] = device_seconds, amount: float = 1
) -> None:
    if not is_wanted(workload):
        return
    clock(step, 1)
    count, done, spent = 1, 0, 0.0
    while spent < WARM_UP:
        spent += clock(step, count)
        done, count = done + count, count * 2
    count = int(MEASUREMENT / SAMPLES / (spent / done)) + 1
    seconds = statistics.median_high(clock(step, count) / count for _ in range(SAMPLES))
    print(json.dumps({"workload": workload, "peer": peer, "cost": seconds / amount}), flush=True)


def uniform(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return (torch.rand(shape, device="cuda") * 2 - 1).to(dtype)


def transfers() -> None:
    device = uniform(1 << 26 >> SHRINK)
    pageable = device.cpu()
    pinned = pageable.pin_memory()
    measure("upload from a slice", "PyTorch, pageable", lambda: device.copy_(pageable), host_seconds)
    measure("upload from a host buffer", "PyTorch, pinned", lambda: device.copy_(pinned, True), host_seconds)
    measure("download to a host buffer", "PyTorch, pinned", lambda: pinned.copy_(device, True), host_seconds)


def shrunk(side: int) -> int:
    return max(side >> -(-SHRINK // 3), 16) | side & 1


def tensor_ceiling() -> None:
    """Zeros draw little power, so the clock stays at its highest."""
    zeros = torch.zeros([shrunk(8192)] * 2, dtype=torch.bfloat16, device="cuda")
    measure("ceiling tensor", "cuBLAS on zeros", lambda: zeros @ zeros.T, amount=2 * len(zeros) ** 3 / 1e12)


def product(name: str, m: int, n: int, k: int) -> None:
    dtype = DTYPES[name]
    a, b = uniform(shrunk(m), shrunk(k), dtype=dtype), uniform(shrunk(n), shrunk(k), dtype=dtype)
    measure(f"matmul {name} {m}x{n}x{k}", "cuBLAS", lambda: a @ b.T)


def e4m3_product(m: int, n: int, k: int) -> None:
    if torch.cuda.get_device_capability() < (8, 9):
        return
    a, b = ((uniform(shrunk(rows), shrunk(k)) * 448).to(torch.float8_e4m3fn) for rows in (m, n))
    scales = uniform(len(a), 1) / 448, uniform(1, len(b)) / 448
    step = partial(torch._scaled_mm, a, b.T, *scales, out_dtype=torch.bfloat16)
    measure(f"matmul e4m3 {m}x{n}x{k}", "torch._scaled_mm", step)


def i8_product(side: int) -> None:
    a, b = (uniform(2, shrunk(side), shrunk(side)) * 127).to(torch.int8)
    measure(f"matmul i8 {side}x{side}x{side}", "torch._int_mm", lambda: torch._int_mm(a, b.T))


def replayed_product(m: int, n: int, k: int) -> None:
    a, b = uniform(shrunk(m), shrunk(k), dtype=torch.float16), uniform(shrunk(n), shrunk(k), dtype=torch.float16)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPLAYED):
            torch.matmul(a, b.T)

    def clock(replay: Step, count: int) -> float:
        replays = -(-count // REPLAYED)
        return device_seconds(replay, replays) / (replays * REPLAYED) * count

    measure(f"matmul f16 {m}x{n}x{k}", "cuBLAS", graph.replay, clock)


def compiled(workload: str, function: Callable[..., object], *inputs: torch.Tensor) -> None:
    fused = torch.compile(function)
    measure(workload, "torch.compile", lambda: fused(*inputs))


def arrays() -> None:
    x, y = uniform(1 << 14 >> SHRINK, 1 << 14), uniform(1 << 14 >> SHRINK, 1 << 14)
    compiled("map f32", lambda x, y: torch.relu(x * y + x) * 0.5, x, y)
    compiled("transpose f32", lambda x: x.T.contiguous(), x)
    measure("top 100 f32", "PyTorch", lambda: x.view(256, -1).topk(100))
    rows, (weight, bias) = uniform(65536 >> SHRINK, 4096, dtype=torch.float16), uniform(2, 4096, dtype=torch.float16)
    compiled("softmax f16", lambda x: torch.softmax(x, -1), rows)
    compiled("layer norm f16", lambda x, w, b: torch.nn.functional.layer_norm(x, (4096,), w, b), rows, weight, bias)


def data_operations() -> None:
    count, places = 1 << 26 >> SHRINK, 1 << 16
    x, indices = uniform(count), torch.randint(places, (count,), dtype=torch.int32, device="cuda")
    keys = torch.randint(-(2**31), 2**31, (places,), dtype=torch.int32, device="cuda")[indices]
    mask, row, taps = x > 0, uniform(1 << 20).sort().values, uniform(1, 1, 31)
    measure("select by a mask", "PyTorch", lambda: x[mask])
    measure("unique", "PyTorch", keys.unique)
    measure("bincount", "PyTorch", lambda: indices.bincount(minlength=places))
    measure("searchsorted", "PyTorch", lambda: torch.searchsorted(row, x, out_int32=True))
    measure("median", "PyTorch", x.median)
    measure("convolve 31 taps", "PyTorch", lambda: torch.nn.functional.conv1d(x.view(1, 1, -1), taps))
    torch.use_deterministic_algorithms(True)
    measure("scatter-add", "PyTorch, repeatable", lambda: x.new_zeros(places).index_add_(0, indices, x))
    torch.use_deterministic_algorithms(False)


def nearest(workload: str, count: int) -> None:
    queries, data = uniform(count, 384, dtype=torch.float16), uniform(1 << 20 >> SHRINK, 384, dtype=torch.float16)
    measure(workload, "PyTorch matmul and top-k", lambda: (queries @ data.T).topk(10))


def noise(lines: int, length: int) -> torch.Tensor:
    return torch.view_as_complex(uniform(lines, length, 2))


def transforms() -> None:
    points = 1 << 26 >> SHRINK
    for length in [256, 1000, 1024, 4096, 4099, 16384, 1 << 20, 1 << 24, 64, 2048, 3000, 8192, 65536]:
        measure(f"fft {length}", "cuFFT", partial(torch.fft.fft, noise(max(points // length, 1), min(length, points))))
    measure("rfft 4096", "cuFFT", partial(torch.fft.rfft, uniform(points // 4096, 4096)))

    spectrum = torch.zeros(points, dtype=torch.complex64, device="cuda")
    spectrum[torch.randint(points, (1000,))] = points
    x = torch.fft.ifft(spectrum) + noise(1, points)[0] * 15**0.5
    measure("sparse 2^26", "cuFFT, magnitude and top-k", lambda: torch.fft.fft(x).abs().topk(1000), host_seconds)


def main() -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    transfers()
    tensor_ceiling()
    for name, side in [("f16", 4096), ("f16", 8192), ("bf16", 4096), ("f32", 4096)]:
        product(name, side, side, side)
    for shape in [(32768, 1536, 384), (32768, 768, 3072), (4095, 4097, 4093)]:
        product("f16", *shape)
    e4m3_product(4096, 4096, 4096)
    e4m3_product(32768, 3072, 1024)
    i8_product(4096)
    replayed_product(1024, 1024, 1024)
    replayed_product(16, 4096, 4096)
    arrays()
    data_operations()
    nearest("nearest, 256 queries", 256)
    nearest("nearest, 1 query", 1)
    transforms()


if __name__ == "__main__":
    main()
