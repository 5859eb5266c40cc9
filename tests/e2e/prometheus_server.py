"""Runs a real Prometheus on loopback, and its promtool."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from processes import Process

FILES = Path(__file__).parents[2] / "helm" / "files"
ALERTS = FILES / "alerts.yaml"
DASHBOARD = FILES / "dashboard.json"


def program(name):
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if not (found := shutil.which(name, path=folders)):
        pytest.skip(f"needs {name}, which `scripts/setup test` installs")
    return found


def promtool(*words, **options):
    return subprocess.run([program("promtool"), *words], capture_output=True, text=True, **options)


def get(address, path, **parameters):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(f"http://{address}{path}", params=parameters, timeout=120)


class Prometheus:
    def __init__(self, address):
        self.address = address

    def ask(self, path, **parameters):
        response = get(self.address, f"/api/v1/{path}", **parameters)
        assert response.status_code == 200, f"{parameters}: {response.text}"
        return response.json()["data"]

    def values(self, query):
        return [float(each["value"][1]) for each in self.ask("query", query=query)["result"]]


@contextmanager
def scraping(folder, targets):
    """A ready Prometheus with our rules. `targets` has each job's HOST:PORT."""
    jobs = [{"job_name": job, "static_configs": [{"targets": [at]}]} for job, at in targets.items()]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": jobs,
    }
    (folder / "prometheus.json").write_text(json.dumps(config))
    process = Process(
        folder / "prometheus.log",
        f"--config.file={folder / 'prometheus.json'}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--web.listen-address=127.0.0.1:0",
        binary=program("prometheus"),
    )
    try:
        process.logged("Server is ready")
        yield Prometheus(process.logged(r'"Listening on".* address=(\S+)'))
    finally:
        process.popen.kill()
        process.popen.wait()
