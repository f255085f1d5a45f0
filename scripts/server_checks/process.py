"""Servers on loopback, and the vectors that sentence-transformers gives."""

import base64
import json
import math
import os
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
REFERENCE = json.loads((ROOT / "tests/suite/embed/reference.json").read_bytes())
KEY = "a-key-for-tests"


def assert_reference(vector: Sequence[float], index: int) -> None:
    """A shorter vector is compared with the start of MiniLM's."""
    wanted = struct.unpack("<384e", base64.b64decode(REFERENCE["minilm"]["vectors"][index]))[: len(vector)]
    cosine = sum(a * b for a, b in zip(vector, wanted, strict=True)) / math.hypot(*wanted)
    assert 0.9999 < cosine < 1.0001, f"text {index} has a cosine of {cosine}"


def reach_loopback_directly() -> None:
    """A proxy that the environment names could not reach this host's servers."""
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = ",".join([os.environ.get("no_proxy", ""), "127.0.0.1"])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_open(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command: list[str], port: int = 0, key: str = KEY) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    """Gives the process and its URL, once its port is open. A failure shows the end of its log."""
    port, deadline = port or free_port(), time.monotonic() + 600
    variables = os.environ | {"HOSTNAME": "127.0.0.1", "PORT": str(port)} | ({"API_KEY": key} if key else {})
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, env=variables, stdout=log, stderr=log) as process:
        try:
            while not is_open(port):
                assert process.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.05)
            yield process, f"http://127.0.0.1:{port}"
        except BaseException:
            log.seek(0)
            print(log.read()[-3000:].decode(errors="replace"))
            raise
        finally:
            process.terminate()
