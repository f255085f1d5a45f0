"""schemathesis, on the server's own OpenAPI document."""

import subprocess
import sys
import tempfile
from pathlib import Path

from .process import KEY

SETTINGS = """
seed = 1
generation = { max-examples = 12, database = "none" }
# A body that fits the schema can still name no model, or one of another kind, or a prompt or a token that it lacks.
checks.positive_data_acceptance.expected-statuses = ["200", "400", "404", "413", "422", "424"]
checks.negative_data_rejection.expected-statuses = ["400", "401", "405", "415", "422"]
"""


def check(url: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "schemathesis.toml").write_text(SETTINGS)
        command = [str(Path(sys.executable).with_name("schemathesis")), "run", f"{url}/api-doc/openapi.json"]
        command += ["--checks", "all", "--phases", "coverage,fuzzing", "--header", f"Authorization: Bearer {KEY}"]
        run = subprocess.run([*command, "--request-timeout", "120"], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr
    print("schemathesis:", *(line.strip() for line in run.stdout.splitlines() if " generated, " in line))
