"""Downloads, against a hub that this file runs."""

import json
import os
import pty
import random
import ssl
import subprocess
import threading
from pathlib import Path

import huggingface_hub
import pytest
from checkpoint_probe import binary, error_of, output_of, probe
from mock_hub import REPOSITORY, MockHub, hash_of

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
CONFIG = {"config.json": b"{}", "generation_config.json": b"", "hf_quant_config.json": b"{ }"}
TEXT = {**CONFIG, "tokenizer.json": b"[1]", "chat_template.jinja": b"{{ x }}"}
MODEL = {**TEXT, WEIGHTS: random.Random(0).randbytes(300_000)}
UNNEEDED = {"README.md": b"#", "consolidated.safetensors": b"1", "pytorch_model.bin": b"2"}


class Client:
    """Sees only the mock hub and its own home folder."""

    def __init__(self, hub, home):
        self.home, self.cache = home, home / ".cache/huggingface/hub"
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.url}

    def locate(self, level="weights", model=REPOSITORY, **env):
        return probe("locate", model, level, env={**self.env, **env}, cwd=self.home)

    def start(self, **options):
        command = [binary("checkpoint_probe"), "locate", REPOSITORY, "weights"]
        return subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, text=True, **options)

    def partial_weights(self):
        blobs = self.cache / "models--owner--model/blobs"
        blobs.mkdir(parents=True, exist_ok=True)
        return blobs / f"{hash_of(WEIGHTS, MODEL[WEIGHTS])}.incomplete"


@pytest.fixture
def hub():
    hub = MockHub()
    hub.publish({**MODEL, **UNNEEDED})
    yield hub
    hub.stop()


@pytest.fixture
def client(hub, tmp_path):
    return Client(hub, tmp_path)


def files_of(result):
    folder = Path(output_of(result).strip())
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def on_weights(hub, change):
    hub.intercept = lambda request, answer: (
        change(*answer) if request.origin == "storage" else answer
    )


def ranges_asked(hub):
    return [get.headers.get("Range") for get in hub.downloads() if get.name == WEIGHTS]


def sharded(*names):
    index = {"weight_map": {f"tensor{i}": name for i, name in enumerate(names)}}
    return {**TEXT, INDEX: json.dumps(index).encode()}


def test_each_level_downloads_only_what_it_adds(hub, client):
    for level, files in [("config", CONFIG), ("text", TEXT), ("weights", MODEL)]:
        assert "hub cache" in error_of(client.locate(level, HF_HUB_OFFLINE="1"))
        assert files_of(client.locate(level)) == files
    assert sorted(get.name for get in hub.downloads()) == sorted(filter(MODEL.get, MODEL))


def test_pull_prints_the_folder(client):
    command = [binary("lockstep"), "pull", REPOSITORY]
    result = subprocess.run(command, env=client.env, capture_output=True, text=True, timeout=60)
    assert files_of(result) == MODEL


def test_shards_come_from_the_index(hub, client):
    shards = {"a.safetensors": b"a", "deep/b.safetensors": b"b"}
    files = {**sharded(*shards), **shards}
    hub.publish({**files, **UNNEEDED})
    assert files_of(client.locate()) == files


@pytest.mark.parametrize(
    "weights",
    [
        {"pytorch_model.bin": b"2"},
        {"pytorch_model.bin.index.json": b'{"weight_map": {"x": "a.bin"}}', "a.bin": b"a"},
    ],
)
def test_pytorch_weights_are_fetched_if_there_are_no_safetensors(hub, client, weights):
    hub.publish({**CONFIG, **weights, "training_args.bin": b"3"})
    assert files_of(client.locate()) == {**CONFIG, **weights}
    assert files_of(client.locate(HF_HUB_OFFLINE="1")) == {**CONFIG, **weights}


def test_revisions(hub, client):
    first = hub.refs["main"]
    assert files_of(client.locate()) == MODEL
    changed = {**MODEL, "config.json": b"{ }"}
    hub.refs["main"] = hub.publish(changed, "refs/pr/1")
    for revision, files in [("@refs/pr/1", changed), ("", changed), (f"@{first}", MODEL)]:
        assert files_of(client.locate(model=REPOSITORY + revision)) == files
        assert files_of(client.locate(model=REPOSITORY + revision, HF_HUB_OFFLINE="1")) == files
    assert ranges_asked(hub) == [None]


def test_huggingface_hub_reads_our_cache(client):
    folder = Path(output_of(client.locate()).strip())
    for name in MODEL:
        path = huggingface_hub.try_to_load_from_cache(REPOSITORY, name, cache_dir=client.cache)
        assert path == str(folder / name)
    scan = huggingface_hub.scan_cache_dir(client.cache)
    assert not scan.warnings and scan.size_on_disk == sum(map(len, MODEL.values()))


def test_we_read_the_cache_of_huggingface_hub(hub, client):
    # It tells the hub from its storage by host name alone.
    hub.storage_url = hub.storage_url.replace("127.0.0.1", "localhost")
    for name in MODEL:
        huggingface_hub.hf_hub_download(
            REPOSITORY, name, cache_dir=client.cache, endpoint=hub.url, token=False
        )
    hub.requests.clear()
    assert files_of(client.locate(HF_HUB_OFFLINE="true")) == MODEL
    assert not hub.requests
    assert files_of(client.locate()) == MODEL
    assert not hub.downloads()


def test_a_complete_copy_needs_no_network(hub, client):
    output_of(client.locate("text"))
    hub.stop()
    assert files_of(client.locate("text")) == TEXT
    error = error_of(client.locate("weights"))
    assert "incomplete" in error and "cannot reach the hub" in error


@pytest.mark.parametrize(
    ("variable", "below"),
    [("HF_HUB_CACHE", "."), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_where_the_cache_is(client, variable, below):
    folder = Path(output_of(client.locate("config", **{variable: "~/other"})).strip())
    assert folder.parents[2] == client.home / "other" / below


@pytest.mark.parametrize(("env", "token"), [({}, "from-file"), ({"HF_TOKEN": "mine\n"}, "mine")])
def test_the_token_goes_only_to_the_hub(hub, client, env, token):
    client.cache.mkdir(parents=True)
    (client.cache.parent / "token").write_text("from-file\r\n")
    output_of(client.locate(**env))
    sent = {(request.origin, request.headers.get("Authorization")) for request in hub.requests}
    assert sent == {("hub", f"Bearer {token}"), ("storage", None)}


def test_a_broken_connection_resumes(hub, client):
    def cut(status, headers, body):
        return status, {**headers, "Content-Length": len(body)}, body[:200_000]

    on_weights(hub, cut)
    assert files_of(client.locate()) == MODEL
    assert ranges_asked(hub) == [None, "bytes=200000-"]


@pytest.mark.parametrize(
    ("left", "ranges"),
    [
        pytest.param(MODEL[WEIGHTS][:1000], ["bytes=1000-"], id="part"),
        pytest.param(MODEL[WEIGHTS], [], id="whole"),
        pytest.param(bytes(1000), ["bytes=1000-", None], id="damaged"),
        pytest.param(bytes(400_000), [None], id="too-long"),
    ],
)
def test_an_earlier_run_is_resumed(hub, client, left, ranges):
    client.partial_weights().write_bytes(left)
    assert files_of(client.locate()) == MODEL
    assert ranges_asked(hub) == ranges and not client.partial_weights().exists()


def test_a_server_may_ignore_the_range(hub, client):
    client.partial_weights().write_bytes(MODEL[WEIGHTS][:1000])
    on_weights(hub, lambda *_: (200, {}, MODEL[WEIGHTS]))
    assert files_of(client.locate()) == MODEL


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda status, headers, body: (status, headers, body[::-1]), "its hash is"),
        (lambda status, headers, body: (status, headers, body + b"x"), "more than the 300000"),
        (lambda *_: (503, {}, b"busy"), "HTTP status 503"),
    ],
)
def test_a_failed_download_leaves_nothing_that_looks_whole(hub, client, change, message):
    on_weights(hub, change)
    error = error_of(client.locate())
    assert message in error and WEIGHTS in error
    assert not list(client.cache.glob("*/snapshots/*/*")) and not list(client.cache.glob("*/refs"))
    assert not client.partial_weights().with_suffix("").exists()
    on_weights(hub, lambda *answer: answer)
    assert files_of(client.locate()) == MODEL


@pytest.mark.parametrize("kill_first", [False, True])
def test_two_processes_share_a_download(hub, client, kill_first):
    asked, released = threading.Event(), threading.Event()

    def hold(*answer):
        asked.set()
        released.wait(60)
        return answer

    on_weights(hub, hold)
    with client.start() as first:
        assert asked.wait(60)
        with client.start(stderr=subprocess.PIPE) as second:
            waited = any("waiting for another download" in line for line in second.stderr)
            if kill_first:
                first.kill()
            released.set()
            assert waited and second.wait(60) == 0
        assert first.wait(60) == (-9 if kill_first else 0)
    assert len(ranges_asked(hub)) == 1 + kill_first
    assert files_of(client.locate(HF_HUB_OFFLINE="1")) == MODEL


@pytest.mark.parametrize("header", ["X-Repo-Commit", "ETag", "shard"])
def test_names_from_the_server_stay_in_the_cache(hub, client, header):
    name = "../../../../escaped.safetensors"
    hub.publish({**sharded(name), name: b"x"} if header == "shard" else MODEL)
    hub.intercept = lambda _, answer: (answer[0], {**answer[1], header: name}, answer[2])
    message = "inside the model's folder" if header == "shard" else "no valid commit, hash and size"
    assert message in error_of(client.locate())
    assert not list(client.home.rglob("escaped*"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("models/typo", "no such file or folder, and no such model"),
        (f"{REPOSITORY}@v9", "no revision 'v9'"),
        (f"{REPOSITORY}@../../x", "neither a folder nor a Hugging Face id"),
        ("./typo", "neither a folder nor a Hugging Face id"),
        (f"{REPOSITORY}:", "neither a folder nor a Hugging Face id"),
        (f"{REPOSITORY}:Q8_0", "it has no GGUF model"),
        ("./typo.gguf", "./typo.gguf does not exist"),
        ("a/b/c", "neither a folder nor a Hugging Face id"),
        ("", "neither a folder nor a Hugging Face id"),
        (__file__, "is a file"),
    ],
)
def test_a_wrong_name_is_explained(client, model, message):
    assert message in error_of(client.locate(model=model))
    assert not client.cache.exists()


def test_a_model_that_cannot_be_had_is_explained(hub, client):
    hub.publish({**TEXT, "consolidated.safetensors": b"1"})
    assert "neither model.safetensors nor pytorch_model.bin" in error_of(client.locate())
    hub.publish(sharded("a.safetensors"))
    assert "names a.safetensors, which it lacks" in error_of(client.locate())
    hub.intercept = lambda *_: (401, {"X-Error-Code": "GatedRepo"}, b"")
    assert f"terms at {hub.url}/{REPOSITORY}, and set HF_TOKEN" in error_of(client.locate())
    hub.intercept = lambda *_: (302, {"Location": "/a/resolve/b/c"}, b"")
    assert "redirected more than" in error_of(client.locate())


SPLIT = [f"Q8_0/m-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
SINGLES = ["m-Q4_K_M.gguf", "m-Q4_K.gguf", "m.BF16.gguf", "m.f16.gguf", "m-UD-Q4_K_XL.gguf"]
COMPANIONS = {"README.md": b"#", "mmproj-m-f16.gguf": b"p", "imatrix.gguf": b"i"}
GGUFS = {name: name.encode() for name in SPLIT + SINGLES} | COMPANIONS


@pytest.mark.parametrize(
    ("suffix", "names"),
    [
        (":Q4_K_M", ["m-Q4_K_M.gguf"]),
        (":q4_k@main", ["m-Q4_K.gguf"]),
        ("@main:F16", ["m.f16.gguf"]),
        (":UD-Q4_K_XL", ["m-UD-Q4_K_XL.gguf"]),
        (":m.BF16.gguf", ["m.BF16.gguf"]),
        (":Q8_0", SPLIT),
    ],
)
def test_a_tag_downloads_one_gguf_model(hub, client, suffix, names):
    hub.publish(GGUFS | CONFIG)
    for level, env in [("config", {}), ("weights", {}), ("text", {"HF_HUB_OFFLINE": "1"})]:
        path = Path(output_of(client.locate(level, REPOSITORY + suffix, **env)).strip())
        assert path.read_bytes() == GGUFS[names[0]]
    assert [get.name for get in hub.downloads()] == names


def test_a_repository_with_one_gguf_model_needs_no_tag(hub, client):
    hub.publish({name: GGUFS[name] for name in [*SPLIT, *COMPANIONS]} | {"../x.gguf": b"x"})
    path = output_of(client.locate("text")).strip()
    assert path.endswith(SPLIT[0]) and [get.name for get in hub.downloads()] == SPLIT
    hub.intercept = lambda *_: (503, {}, b"busy")
    assert output_of(client.locate()).strip() == path
    Path(path.replace(*SPLIT)).unlink()
    assert f"it lacks {SPLIT[1]}" in error_of(client.locate(HF_HUB_OFFLINE="1"))


@pytest.mark.parametrize("config", [{}, CONFIG])
def test_the_tags_are_listed_when_one_is_needed(hub, client, config):
    hub.publish(GGUFS | config)
    output_of(client.locate(model=f"{REPOSITORY}:F16"))
    for level, suffix in [("text", ""), ("weights", ""), ("weights", ":Q2_K")]:
        result = client.locate(level, REPOSITORY + suffix)
        assert ":Q8_0 :Q4_K :Q4_K_M :Q4_K_XL :BF16 :f16" in error_of(result)


def test_progress_is_a_bar_only_on_a_terminal(client):
    log = client.locate("text").stderr
    assert log.count("downloading") == log.count("\n") == len(TEXT) and "\x1b" not in log
    screen, terminal = pty.openpty()
    with client.start(stderr=terminal) as process:
        assert process.wait(60) == 0
    os.close(terminal)
    shown = b""
    while b"\n" not in shown:
        shown += os.read(screen, 4096)
    os.close(screen)
    assert b"\r[" + b"#" * 20 + b"] 100% of 300.0 kB" in shown


def test_https_needs_a_trusted_certificate(hub, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub".split()
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(request, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure = MockHub(tls)
    try:
        secure.publish(MODEL)
        client = Client(secure, tmp_path)
        assert "certificate" in error_of(client.locate())
        assert files_of(client.locate("config", SSL_CERT_FILE=certificate)) == CONFIG
        assert files_of(client.locate("text", CURL_CA_BUNDLE=certificate)) == TEXT
        secure.storage_url = hub.storage_url
        assert "insecure address" in error_of(client.locate(SSL_CERT_FILE=certificate))
    finally:
        secure.stop()
