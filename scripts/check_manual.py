"""Runs the manual's shell and Python samples, a page at a time in a new folder, with servers on loopback."""

import argparse
import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from server_checks.process import ROOT, free_port, reach_loopback_directly, serving

# These make the samples name what is already built, and end soon.
REPLACEMENTS = {
    "scripts/run serve": "warpline serve",
    "cargo run --release --features hub --example embedding_service": "embedding_service --address 127.0.0.1:8080",
    "warpline tune": "warpline tune --seconds 1",
}
# These build, or need Docker, a GPU or a cluster.
NOT_RUN = re.compile(r"(\w+=\S+ )*(cargo|docker|ncu|nsys|python|scripts/\S+)(\s|$)")
SERVER = re.compile("warpline serve|embedding_service")
ADDRESS = re.compile(r"127\.0\.0\.1:(3000|8080)")


def blocks(page: Path) -> list[tuple[str, str]]:
    return re.findall(r"^```(\S+)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(block: str) -> Iterator[str]:
    for old, new in REPLACEMENTS.items():
        block = block.replace(old, new)
    for line in block.replace("\\\n", " ").splitlines():
        if skipped := NOT_RUN.match(line):
            assert not skipped[2].startswith("scripts/") or (ROOT / skipped[2]).exists(), line
            # What follows would talk to the container.
            if skipped[2] == "docker":
                return
        elif line:
            yield line


def with_port(sample: str, port: int) -> str:
    return ADDRESS.sub(f"127.0.0.1:{port}", sample)


def write_inputs() -> None:
    """The files that the samples name without making them."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    np.save("signal.npy", np.arange(16, dtype=np.float32))
    Path("reviews.csv").write_text("stars,body\n5,A fine kettle.\n")
    Path("books.jsonl").write_text('{"text": "The ferry left at dawn."}\n')
    Path("shards").mkdir()
    pq.write_table(pa.table({"text": ["A cat sat."]}), "shards/first.parquet")


def run_shell(lines: list[str]) -> None:
    script = ['curl() { command curl --fail --silent --show-error "$@"; }', *lines]
    subprocess.run(["bash", "-euo", "pipefail", "-c", "\n".join(script)], check=True, stdout=subprocess.DEVNULL)


def run_page(page: Path) -> None:
    """A server runs until the page ends, or starts another."""
    port = free_port()
    with contextlib.ExitStack() as server:
        for language, text in blocks(page):
            # The wheel's own tests run the samples that import it.
            if language == "python" and "import warpline" not in text:
                subprocess.run([sys.executable, "-c", with_port(text, port)], check=True)
            lines: list[str] = []
            for line in commands(text) if language == "sh" else []:
                if SERVER.match(line):
                    server.close()
                    port = free_port()
                    server.enter_context(serving(shlex.split(with_port(line, port), comments=True), port, key=""))
                else:
                    lines.append(with_port(line, port))
            run_shell(lines)


def check_rust(page: Path) -> None:
    """A Rust sample is a doctest, unless it is ignored; then it must be quoted from the crate with its own kernel."""
    crate = ROOT / "examples/own-kernel"
    quoted = (crate / "build.rs").read_text() + (crate / "src/main.rs").read_text()
    for language, text in blocks(page):
        if language.startswith("rust"):
            assert f'"../{page.relative_to(ROOT)}"' in (ROOT / "src/manual.rs").read_text(), f"{page} has no doctest"
        if language == "rust,ignore":
            assert all(line.strip() in quoted for line in text.splitlines() if not line.startswith("//")), text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the command line's binary, beside Cargo's folder of examples")
    parser.add_argument("--only", metavar="PAGE", help="one page, whose samples need no input and no Python package")
    arguments = parser.parse_args()
    built = arguments.binary.resolve().parent
    os.environ["PATH"] = os.pathsep.join([str(built), str(built / "examples"), os.environ["PATH"]])
    reach_loopback_directly()
    for page in [ROOT / arguments.only] if arguments.only else [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        check_rust(page)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            if not arguments.only:
                write_inputs()
            run_page(page)
    print("the manual's samples ran")


main()
