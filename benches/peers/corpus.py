"""Writes the codecs' three inputs: this Python's installed source, its compiled libraries, and noise."""

import argparse
import itertools
import random
import sysconfig
from collections.abc import Iterator
from pathlib import Path

SIZE = 512 << 20
PART = 16 << 20


def installed(pattern: str) -> Iterator[bytes]:
    """The files repeat if they run out. Tiles are compressed apart, so that gains nothing."""
    folders = {Path(sysconfig.get_path(name)) for name in ("purelib", "stdlib")}
    for path in itertools.cycle(
        sorted({path for folder in folders for path in folder.rglob(pattern) if path.is_file()})
    ):
        with path.open("rb") as file:
            yield file.read(PART)


def write(path: Path, parts: Iterator[bytes]) -> None:
    with path.open("wb") as file:
        while file.tell() < SIZE:
            file.write(next(parts))
        file.truncate(SIZE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    write(folder / "source", installed("*.py"))
    write(folder / "binary", installed("*.so"))
    write(folder / "noise", itertools.repeat(random.randbytes(PART)))


if __name__ == "__main__":
    main()
