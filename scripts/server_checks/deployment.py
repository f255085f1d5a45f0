"""The files in deploy/: the manifest's form, and two replicas behind nginx while each is stopped and started."""

import json
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx
import yaml
from kubernetes_validate import validate

from .process import KEY, REFERENCE, ROOT, assert_reference, free_port, serving

KUBERNETES = "1.33"
CLIENTS = 6


def manifest() -> list[Any]:
    resources = list(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))
    for resource in resources:
        validate(resource, KUBERNETES, strict=True)
    return resources


def nginx(folder: str, ports: list[int]) -> list[str]:
    site = (ROOT / "deploy/nginx.conf").read_text()
    for index, port in enumerate(ports):
        site = site.replace(f":300{index};", f":{port};").replace(f":300{index} ", f":{port} ")
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    head = "daemon off; master_process off; pid pid; events {}"
    Path(folder, "conf").write_text(f"{head} http {{ access_log off; {paths} {site} }}")
    return [shutil.which("nginx") or "/usr/sbin/nginx", "-p", folder, "-c", "conf", "-e", "stderr"]


def ask_until(url: str, stop: threading.Event) -> int:
    answers = 0
    with httpx.Client(headers={"Authorization": f"Bearer {KEY}"}, timeout=120) as client:
        while not stop.is_set():
            answer = client.post(f"{url}/embed", json={"inputs": REFERENCE["texts"][answers % 2]})
            assert_reference(answer.raise_for_status().json()[0], answers % 2)
            answers += 1
    return answers


def check(binary: str) -> None:
    deployment, _, autoscaler = manifest()
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    entry_point = json.loads((ROOT / "deploy/Dockerfile").read_text().partition("ENTRYPOINT")[2])
    command, ports = [binary, *entry_point[1:], *container["args"]], [free_port() for _ in range(3)]

    with tempfile.TemporaryDirectory() as folder, ExitStack() as running, ThreadPoolExecutor(CLIENTS) as pool:
        replicas = [running.enter_context(serving(command, port))[0] for port in ports[1:]]
        url, stop = running.enter_context(serving(nginx(folder, ports), ports[0]))[1], threading.Event()
        for probe in "startupProbe", "readinessProbe", "livenessProbe":
            httpx.get(url + container[probe]["httpGet"]["path"]).raise_for_status()
        assert f"\n{autoscaler['spec']['metrics'][0]['pods']['metric']['name']} " in httpx.get(f"{url}/metrics").text

        clients = [pool.submit(ask_until, url, stop) for _ in range(CLIENTS)]
        try:
            for replica, port in zip(replicas, ports[1:], strict=True):
                time.sleep(2)
                assert "te_request_success{" in httpx.get(f"http://127.0.0.1:{port}/metrics").text
                replica.terminate()
                assert replica.wait(30) == 0
                running.enter_context(serving(command, port))
            time.sleep(2)
        finally:
            stop.set()
        print(sum(client.result() for client in clients), "requests were answered while the replicas were replaced")
