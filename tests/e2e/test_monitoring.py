"""A real Prometheus watches a cluster of two ranks, with the project's dashboard and alerts."""

import json
import math
import os
import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny_models
import yaml
from processes import Process, wait_until
from prometheus_server import ALERTS, DASHBOARD, get, promtool, scraping

ROOT = Path(__file__).parents[2]
MANUAL = ROOT / "docs" / "operating.md"
MIXTURE = {
    "model_type": "qwen3_moe",
    "head_dim": 32,
    "moe_intermediate_size": 64,
    "num_experts": 4,
    "num_experts_per_tok": 2,
}
FLAGS = (
    *("--port", 0, "--grpc-port", 0, "--cluster-port", 0, "--load-format", "dummy"),
    *("--max-num-seqs", 2, "--kv-cache-memory-bytes", "8M"),
    *("--vllm-metrics", "--served-model-name", 'a "model"'),
)
TWO_RANKS = ("--tensor-parallel-size", 2, "--expert-parallel-size", 2)
# What Grafana puts in for "All".
VARIABLES = {"$namespace": ".*", "$job": ".*", "$__rate_interval": "10m", "$__range": "1h"}
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitored")
    tiny_models.write_config(folder, tiny_models.Recipe(MIXTURE))
    tiny_models.write_tokenizer(folder)
    started = [Process(folder / "coordinator.log", "coordinator", folder, *FLAGS, *TWO_RANKS)]
    try:
        head = started[0]
        words = ("--coordinator", head.addresses()["cluster"], "--device", "cpu", "--threads", 1)
        started.append(Process(folder / "workers.log", "worker", *words, "--count", 2))
        targets = {
            "coordinator": head.addresses()["http"],
            "workers": started[1].logged(r"metrics at http://(\S+)"),
        }
        started[1].logged("of KV cache", 2)
        head.logged("ready: serving")
        cluster = SimpleNamespace(head=head, targets=targets, usage=Counter())
        await_totals(cluster, lockstep_worker_serving=2)
        cluster.at_first = scrape(cluster)
        yield cluster
    finally:
        for process in reversed(started):
            process.popen.kill()
            process.popen.wait()
            print(process.log())


def pages(cluster):
    return [get(address, "/metrics").text for address in cluster.targets.values()]


def scrape(cluster):
    lines = "".join(pages(cluster)).splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {series: float(value) for series, value in pairs}


def totals(cluster):
    """Each metric, summed over its labels."""
    sums = {}
    for series, value in scrape(cluster).items():
        name = series.partition("{")[0]
        sums[name] = sums.get(name, 0) + value
    return sums


def await_totals(cluster, **wanted):
    """Workers' series lag a little, so they may take a moment to get there."""

    def seen():
        sums = totals(cluster)
        return {name: sums.get(name) for name in wanted}

    wait_until(lambda: seen() == wanted, lambda: f"{seen()} is not {wanted}")


def complete(cluster, length):
    body = {"prompt": list(range(3, 3 + length)), "max_tokens": 6, "ignore_eos": True}
    response = cluster.head.request("POST", "/v1/completions", json=body)
    assert response.status_code == 200, response.text
    usage = response.json()["usage"]
    return Counter(
        prompt=usage["prompt_tokens"],
        cached=usage["prompt_tokens_details"]["cached_tokens"],
        generated=usage["completion_tokens"],
        choices=1,
    )


def load(cluster):
    """More requests at once than a batch holds, with shared prefixes."""
    with ThreadPoolExecutor(6) as pool:
        for usage in pool.map(lambda length: complete(cluster, length), range(10, 70, 10)):
            cluster.usage += usage


def dashboard_queries():
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel.get("targets", []):
            yield re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"])


def alert_queries():
    for rule in RULES:
        yield re.fullmatch(r"(.+) [<>] [\d.]+\s*", rule["expr"], re.DOTALL)[1]


def test_every_dashboard_and_alert_query_returns_series(cluster, tmp_path):
    queries = [*dashboard_queries(), *alert_queries()]
    with scraping(tmp_path, cluster.targets) as prometheus:

        def empty_under_load():
            load(cluster)
            return [q for q in queries if not any(map(math.isfinite, prometheus.values(q)))]

        wait_until(lambda: prometheus.values("sum(up)") == [2], lambda: prometheus.ask("targets"))
        wait_until(lambda: not empty_under_load(), empty_under_load)

        for variable in json.loads(DASHBOARD.read_text())["templating"]["list"][1:]:
            selector = re.fullmatch(r"label_values\((.+), \w+\)", variable["query"])[1]
            match = {"match[]": selector.replace("$namespace", ".*")}
            assert prometheus.ask("label/job/values", **match) == sorted(cluster.targets)

        def health():
            return [rule["health"] for rule in prometheus.ask("rules")["groups"][0]["rules"]]

        wait_until(lambda: health() == ["ok"] * len(RULES), health)


def test_every_series_exists_before_the_first_request(cluster):
    load(cluster)
    assert scrape(cluster).keys() == cluster.at_first.keys()
    counters = {
        value for name, value in cluster.at_first.items() if re.search("_(total|count)", name)
    }
    assert counters == {0}


def test_token_counters_equal_summed_usage_on_two_ranks(cluster):
    load(cluster)
    usage = cluster.usage
    assert usage["cached"] > 0
    # A choice's last token is drawn, but does not pass through the model.
    computed = usage["prompt"] - usage["cached"] + usage["generated"] - usage["choices"]
    await_totals(
        cluster,
        lockstep_prompt_tokens_total=usage["prompt"],
        lockstep_cached_tokens_total=usage["cached"],
        lockstep_generation_tokens_total=usage["generated"],
        lockstep_queue_time_seconds_count=usage["choices"],
        lockstep_worker_computed_tokens_total=computed,
        lockstep_expert_tokens_total=computed * 2 * MIXTURE["num_experts_per_tok"],
    )
    steps = totals(cluster)["lockstep_steps_total"]
    await_totals(cluster, lockstep_worker_step_seconds_count=2 * steps)


def test_the_wait_for_a_busy_leader_is_queue_time(cluster):
    before = totals(cluster)
    status = cluster.head.status()
    (leader,) = (
        w["pid"] for w in status["workers"] if w["id"] == status["replicas"][0]["workers"][0]
    )
    with ThreadPoolExecutor(1) as pool:
        os.kill(leader, signal.SIGSTOP)
        try:
            answer = pool.submit(complete, cluster, 5)
            wait_until(lambda: cluster.head.status()["replicas"][0]["requests"], lambda: "not sent")
            time.sleep(0.3)
        finally:
            os.kill(leader, signal.SIGCONT)
        cluster.usage += answer.result()
    after = totals(cluster)
    names = ["lockstep_queue_time_seconds_sum", "lockstep_time_to_first_token_seconds_sum"]
    queued, first_token = (after[name] - before[name] for name in names)
    assert 0.3 <= queued < first_token


def test_gauges_rise_under_load_and_fall_to_zero_when_idle(start, slow_model):
    """On a server of its own, since cancelled work has no usage to compare counters with."""
    server = start("serve", slow_model, *FLAGS, "--device", "cpu")
    server.logged("ready: serving")
    served = SimpleNamespace(targets={"serve": server.addresses()["http"]})
    stream = server.stream({"prompt": [5], "n": 5, "max_tokens": 2000, "ignore_eos": True})
    next(stream)
    await_totals(served, lockstep_sequences_running=2, lockstep_sequences_waiting=3)
    now = scrape(served)
    label = r'{model_name="a \"model\""}'
    assert now["vllm:num_requests_running" + label] == 2
    assert now["vllm:num_requests_waiting" + label] == 3
    share = now["lockstep_kv_pages_in_use"] / now["lockstep_kv_pages"]
    assert 0 < share == pytest.approx(now["vllm:kv_cache_usage_perc" + label])

    stream.close()
    ours = ["requests_open", "sequences_running", "sequences_waiting", "kv_pages_in_use"]
    theirs = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
    idle = [f"lockstep_{name}" for name in ours] + [f"vllm:{name}" for name in theirs]
    await_totals(served, lockstep_worker_serving=1, **dict.fromkeys(idle, 0))


def test_promtool_finds_no_fault_but_vllms_colons(cluster):
    for page in pages(cluster):
        checked = promtool("check", "metrics", input=page)
        faults = (checked.stdout + checked.stderr).splitlines()
        assert [fault for fault in faults if not re.match("vllm:.*':'$", fault)] == []


def test_the_manual_lists_what_is_exported(cluster):
    exported = re.findall(r"^# TYPE (\S+) (\w+)", "".join(pages(cluster)), re.MULTILINE)
    rows = re.findall(
        r"^\| (.+?) \| (gauge|counter|histogram) \|", MANUAL.read_text(), re.MULTILINE
    )
    listed = [(name, kind) for names, kind in rows for name in re.findall(r"`([\w:]+)", names)]
    assert sorted(listed) == sorted((n.removeprefix("lockstep_"), kind) for n, kind in exported)


def test_every_alert_has_a_unit_test_and_advice():
    cases = ROOT / "tests" / "deploy" / "alerts_test.yaml"
    tested = promtool("test", "rules", cases)
    assert tested.returncode == 0, tested.stdout + tested.stderr
    tests = yaml.safe_load(cases.read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]
    names = {rule["alert"] for rule in RULES}
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == names
    assert set(re.findall(r"^\| `(Lockstep\w+)` \|", MANUAL.read_text(), re.MULTILINE)) == names
