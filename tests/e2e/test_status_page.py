"""The status page in headless Chromium, against servers on the CPU."""

import json
import re
import shutil
from pathlib import Path

import pytest
from browser import Tab, chromium
from playwright.sync_api import expect
from processes import wait_until
from reciting_model import write_reciting_model
from server import Server, status_at

WEB = Path(__file__).parents[2] / "coordinator/api/status_page/web"
KEY = "sésame-42"
KEYED = {"Authorization": f"Bearer {KEY}".encode()}
NAME = '<img src=x onerror="alert(1)">&amp;'
THOUGHT = "Weigh <i>this</i>, naïvely."
WORDS = "<script>alert(2)</script>\n  <b>東京</b> &lt;"
TEMPLATE = """\
{% if messages[-1].content == "refuse" %}{{ raise_exception("<u>not that</u>") }}{% endif %}
{% for message in messages %}<|start|>{{ message.content }}<|end|>{% endfor %}
{% if "recite" in messages[-1].content %}<cue recite>{% else %}Answer{% endif %}"""
FLAGS = (
    *("--load-format", "dummy", "--kv-cache-memory-bytes", "64M"),
    *("--tensor-parallel-size", 2, "--expert-parallel-size", 4),
)
PHONE = {"viewport": {"width": 320, "height": 640}, "color_scheme": "dark"}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """visit(url) opens the page. No script may fail in it, and no request may leave its origin."""
    tabs = []

    def open_tab(url, state=None, **options):
        tabs.append(tab := Tab(browser, url, **options))
        if state:
            tab.page.route(f"{url}/status", lambda route: route.fulfill(json=state))
        tab.page.goto(url)
        return tab

    yield open_tab
    for tab in tabs:
        tab.page.close()
        assert tab.complaints == []
        assert {request.url.startswith(f"{tab.url}/") for request in tab.requests} == {True}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    script = ["<think>", THOUGHT, "</think>", WORDS]
    write_reciting_model(folder, {"recite": script}, TEMPLATE, special=["<think>", "</think>"])
    keys = ("--api-key", KEY, "--api-key", "plain")  # gRPC takes only ASCII
    flags = (*keys, "--served-model-name", NAME, "--reasoning-parser", "qwen3")
    with Server(folder, *flags) as server:
        yield server


@pytest.fixture
def tab(visit, server):
    tab = visit(server.url)
    expect(tab("#key")).to_be_focused()
    tab.type(KEY)
    expect(tab("#phase")).to_have_text("serving")
    return tab


@pytest.fixture
def endless_mixture(bare_model, tmp_path):
    """Has 8 experts, and no token that ends an answer."""
    folder = shutil.copytree(bare_model, tmp_path / "model")
    mixture = {"model_type": "qwen3_moe", "head_dim": 64, "moe_intermediate_size": 128}
    mixture |= {"num_experts": 8, "num_experts_per_tok": 2, "max_position_embeddings": 32768}
    for name, changes in [
        ("config.json", mixture | {"eos_token_id": None}),
        ("tokenizer_config.json", {"eos_token": None}),
    ]:
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))
    return folder


def tile_of(worker):
    """How a worker of `lockstep status` must be drawn, for endless_mixture under FLAGS."""
    name, state, host = f"Worker {worker['id']}", worker["state"], worker["host"]
    if "rank" not in worker:
        lines = [name, state, host]
        return {"id": worker["id"], "place": "Spares", "group": None, "lines": lines, "bars": []}
    rank, first = worker["rank"], worker["experts"]["first"]
    shares = [f"Tensor slice {rank % 2 + 1} of 2", f"Experts {first}–{first + 1}"]
    return {
        "id": worker["id"],
        "place": f"Replica {worker['replica']}",
        "group": f"Attention group {worker['attention_group']}",
        "lines": [f"Rank {rank}", state, f"{name} · {host}", *shares],
        "bars": [[rank % 2, 1, 2], [first, 2, 8]],
    }


def test_the_files_need_no_key_and_are_served_as_written(server):
    for path in WEB.iterdir():
        response = server.get("/" if path.name == "index.html" else f"/page/{path.name}")
        assert response.content == path.read_bytes()
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none';")
    assert server.get("/page/absent.js").status_code == 404
    assert server.post("/", {}).status_code == 405


def test_the_state_needs_the_key_and_agrees_with_status_and_metrics(server):
    assert server.get("/status").status_code == 401
    assert server.get("/status", params={"key": KEY}).status_code == 401
    assert server.get("/status", headers={"x-api-key": KEY.encode()}).status_code == 200
    body = {"prompt": [5, 6, 7], "max_tokens": 9, "ignore_eos": True}
    assert server.post("/v1/completions", body, headers=KEYED).status_code == 200
    server.await_idle()
    state = server.get("/status", headers=KEYED).json()
    assert state["served_model_name"] == NAME
    assert state["cluster"] == status_at(server.grpc, "--api-key", "plain")
    totals = state["totals"]
    assert totals["prompt_tokens"] == server.metric("lockstep_prompt_tokens_total")
    assert totals["generated_tokens"] == server.metric("lockstep_generation_tokens_total")
    for name, series in [
        ("first_token", "time_to_first_token"),
        ("next_token", "inter_token_latency"),
    ]:
        assert totals[name]["count"] == server.metric(f"lockstep_{series}_seconds_count")
        assert totals[name]["seconds"] == pytest.approx(
            server.metric(f"lockstep_{series}_seconds_sum")
        )


def test_the_key_is_asked_for_and_travels_only_as_a_header(visit, server):
    tab = visit(server.url)
    expect(tab("#key")).to_be_focused()
    expect(tab("#main")).to_be_hidden()
    tab.type("wrong")
    expect(tab("#key-error")).to_have_text("The server refused that key.")
    tab.type(KEY)
    expect(tab("#key-form")).to_be_hidden()
    expect(tab.ask("recite").locator(".origin")).to_contain_text("seed")
    assert [r.url for r in tab.requests if "?" in r.url or "same-42" in (r.post_data or "")] == []
    assert tab.page.context.storage_state() == {"cookies": [], "origins": []}
    tab.page.reload()
    expect(tab("#key")).to_be_focused()


def test_reasoning_stands_apart_and_markup_stays_text(tab):
    answer = tab.ask("<h1>recite</h1>")
    expect(answer.locator(".outcome")).to_contain_text("tokens")
    assert answer.locator(".reasoning p").text_content() == THOUGHT
    assert answer.locator(".words").inner_text() == WORDS
    assert tab(".question").text_content() == "<h1>recite</h1>"
    assert tab("#model").text_content() == NAME
    assert tab.page.title() == f"{NAME} · Lockstep"

    expect(tab.ask("refuse").get_by_role("alert")).to_contain_text("<u>not that</u>")
    expect(tab("#message")).to_have_value("refuse")
    assert tab("#model *, #transcript :is(h1, i, b, u, script)").count() == 0

    expect(tab.ask("recite again").locator(".outcome")).to_contain_text("tokens")
    sent = [request for request in tab.requests if request.method == "POST"][-1].post_data_json
    said = [message["content"] for message in sent["messages"]]
    assert said == ["<h1>recite</h1>", WORDS, "recite again"]


def test_an_answer_names_the_seed_that_repeats_it(tab, server):
    tab("#max-tokens").fill("24")
    origin = tab.ask("babble").locator(".origin").text_content()
    seed, fingerprint = re.fullmatch(r"seed (\d+) · fingerprint (\S+)", origin).groups()
    words = tab(".words").text_content()
    body = {
        "messages": [{"role": "user", "content": "babble"}],
        "max_tokens": 24,
        "seed": int(seed),
    }
    reply = server.post("/v1/chat/completions", body, headers=KEYED).json()
    assert (reply["choices"][0]["message"]["content"] or "") == words
    assert reply["system_fingerprint"] == fingerprint

    tab("#new-chat").click()
    tab("#seed").fill(seed)
    assert tab.ask("babble").locator(".origin").text_content() == origin
    assert tab(".words").text_content() == words


def test_it_follows_a_cluster_from_its_start_through_a_failover(visit, start, endless_mixture):
    def start_worker():
        address = head.addresses()["cluster"]
        return start("worker", "--coordinator", address, "--device", "cpu", "--threads", 1)

    def await_true_drawing(workers):
        def seen():
            drawn = [tile for tile in tab.drawing() if tile["lines"][1] != "gone"]
            return drawn, [tile_of(worker) for worker in head.status()["workers"]]

        expect(tab("#counts")).to_contain_text(f"{workers} workers")
        wait_until(lambda: (pair := seen())[0] == pair[1], seen)

    def kill_rank(rank):
        (victim,) = (worker for worker in head.status()["workers"] if worker.get("rank") == rank)
        processes[victim["pid"]].popen.kill()
        tile = tab(f"#gone [data-worker='{victim['id']}']")
        expect(tile).to_contain_text(f"Was rank {rank} of replica 0")

    ports = ("--port", 0, "--grpc-port", 0, "--cluster-port", 0)
    head = start("coordinator", endless_mixture, *FLAGS, *ports)
    tab = visit(f"http://{head.addresses()['http']}")
    expect(tab("#phase")).to_have_text("waiting for workers")
    expect(tab(".vacant")).to_contain_text("needs 4 workers")
    expect(tab.ask("Anyone?").get_by_role("alert")).to_contain_text(
        "not ready: waiting for workers"
    )

    processes = {process.popen.pid: process for process in (start_worker() for _ in range(5))}
    expect(tab("#phase")).to_have_text("serving")
    await_true_drawing(workers=5)
    assert tab("#spares .worker").count() == 1

    answer = tab.ask("Go on and on.")
    expect(answer.locator(".words")).not_to_be_empty()
    for label in ["Output tokens", "Between tokens"]:
        expect(tab(f".measure:has-text('{label}') strong")).to_have_text(re.compile("[1-9]"))
    kill_rank(1)
    expect(tab("#events")).to_contain_text("Failover: 1 replica lost, 1 request to replay")
    expect(tab("#events")).to_contain_text("Replica 0 is serving (epoch 2)")
    await_true_drawing(workers=4)
    so_far = answer.locator(".words").text_content()
    wait_until(lambda: answer.locator(".words").text_content() != so_far, answer.text_content)
    tab("#stop").click()
    expect(answer.locator(".outcome")).to_contain_text("stopped")
    expect(tab(".replica footer")).to_contain_text("0 running · 0 waiting")

    tab("#new-chat").click()
    answer = tab.ask("Go on again.")
    expect(answer.locator(".words")).not_to_be_empty()
    kill_rank(2)
    expect(tab("#notice")).to_contain_text("a replica needs 4 free workers")
    await_true_drawing(workers=3)

    ports = head.same_ports()
    head.popen.kill()
    head.exit_code()
    expect(answer.get_by_role("alert")).to_contain_text("the connection failed")
    expect(tab("#notice")).to_contain_text("This is how it stood at")
    head = start("coordinator", endless_mixture, *FLAGS, *ports)
    expect(tab("#events")).to_contain_text("restarted")
    await_true_drawing(workers=3)
    assert tab("#gone").count() == 0


def test_rates_and_means_come_from_the_totals(visit, server):
    """With a made-up state, and the page's clock in the test's hands."""
    state = server.get("/status", headers=KEYED).json()
    tab = visit(server.url, state)
    tab.page.clock.install(time=0)
    tab.page.clock.pause_at(1000)
    tab.page.reload()
    expect(tab("#phase")).to_have_text("serving")
    totals = state["totals"]
    totals["generated_tokens"] += 250
    totals["prompt_tokens"] += 12000
    totals["next_token"]["count"] += 250
    totals["next_token"]["seconds"] += 5
    tab.page.clock.run_for(1000)
    expect(tab(".figure")).to_have_text(["250 /s", "12,000 /s", "–", "20 ms"])


@pytest.mark.parametrize(("replicas", "ranks"), [(1, 1), (31, 8), (256, 1), (1, 256)])
def test_any_size_fits_a_phone(visit, server, replicas, ranks):
    """The real state, with its one worker copied, and given a long host name full of markup."""
    state = server.get("/status", headers=KEYED).json()
    cluster, host = state["cluster"], NAME + "x" * 200
    (worker,), (replica,) = cluster["workers"], cluster["replicas"]
    ids = range(replicas * ranks)
    cluster |= {"data_parallel_size": replicas, "tensor_parallel_size": ranks}
    cluster["workers"] = [
        worker | {"id": n, "host": host, "replica": n // ranks, "rank": n % ranks} for n in ids
    ]
    cluster["replicas"] = [
        replica | {"index": n, "epoch": n, "workers": list(ids[n * ranks : (n + 1) * ranks])}
        for n in range(replicas)
    ]
    tab = visit(server.url, state, **PHONE)
    expect(tab(".worker")).to_have_count(len(ids))
    drawn = [(tile["place"], tile["lines"][2]) for tile in tab.drawing()]
    assert drawn == [(f"Replica {n // ranks}", f"Worker {n} · {host}") for n in ids]
    if len(ids) > 1:
        tab.page.keyboard.press("Tab")
        tab.page.keyboard.press("Enter")
    expect(tab("#workers tbody tr")).to_have_count(len(ids))
    assert tab("main img").count() == 0
    assert not tab.scrolls_sideways()
