"""Run by `python3 -m unittest discover benches/tools`."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path


def row(ours: float, unit: str = "GB/s", noise: float = 0.0, tier: str = "90a") -> dict[str, object]:
    return {"workload": "sum f32", "backend": "cuda", "tier": tier, "unit": unit, "ours": ours, "noise": noise}


def compare(before: object, after: object) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in "ab"]
        for path, one in zip(paths, [before, after], strict=True):
            path.write_text(json.dumps({"device": "a GPU", "commit": "0", "rows": [one]}), encoding="utf-8-sig")
        command = [sys.executable, str(Path(__file__).with_name("compare.py")), *map(str, paths)]
        return subprocess.run(command, capture_output=True, text=True)


class Compare(unittest.TestCase):
    def test_only_a_loss_beyond_the_noise_fails(self) -> None:
        cases = [
            (row(100), row(97), 0),
            (row(100), row(200), 0),
            (row(100), row(90), 1),
            (row(100), row(90, noise=0.1), 0),
            (row(100, "µs"), row(90, "µs"), 0),
            (row(100, "µs"), row(110, "µs"), 1),
            (row(100), row(50, tier="80"), 1),
        ]
        for before, after, status in cases:
            result = compare(before, after)
            self.assertEqual((result.returncode, "SLOWER" in result.stdout), (status, bool(status)), (before, after))

    def test_another_kind_of_file_is_named(self) -> None:
        result = compare(row(100), {"name": "something else"})
        self.assertIn("as a result file", result.stderr)
        self.assertNotEqual(result.returncode, 0)
