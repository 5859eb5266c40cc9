"""Fills the rows of a sparse model at long contexts, through the server, on dummy weights."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench import loads
from bench.device_memory import peak_device_bytes
from bench.programs import Deadline
from bench.report import Report
from bench.server import Server, serve

SHORT, LONG, LONGEST = 4096, 65536, 131072
# Of a GPU, for the cache, the workspace and the runtime.
UNWEIGHTED_SHARE = 0.2

Config = dict[str, Any]


def layers_that_fit(config: Config, device_bytes: int) -> int:
    """By the matrices that matter. The layers' have a byte a value if the config is quantised."""
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    plain, value = config["qk_nope_head_dim"], config["v_head_dim"]
    attention = (
        config["q_lora_rank"] * (hidden + heads * (plain + config["qk_rope_head_dim"]))
        + config["kv_lora_rank"] * (hidden + heads * (plain + value))
        + hidden * heads * value
    )
    experts = config["n_routed_experts"] + config["n_shared_experts"]
    value_bytes = 1 if "quantization_config" in config else 2
    room = (1 - UNWEIGHTED_SHARE) * device_bytes - 2 * 2 * config["vocab_size"] * hidden
    for layer in range(config["num_hidden_layers"]):
        dense = layer < config["first_k_dense_replace"]
        width = config["intermediate_size"] if dense else experts * config["moe_intermediate_size"]
        room -= value_bytes * (attention + 3 * hidden * width)
        if room < 0:
            return layer
    return int(config["num_hidden_layers"])


def cut_to(config: Config, layers: int) -> Config:
    lists = ("indexer_types", "mlp_layer_types", "layer_types")
    cut = {key: config[key][:layers] for key in lists if config.get(key)}
    return config | cut | {"num_hidden_layers": layers}


def decode_rate(server: Server, context: int, answer: int, deadline: Deadline) -> float:
    server = replace(server, timeout=deadline.seconds_left())
    figures = server.bench(input_len=context, output_len=answer, requests=1, warmup=0)
    # A tiny model's whole answer can arrive at once, which leaves no gap to time.
    gaps = figures["decode_tokens_per_s"]
    return float(gaps["median"] if gaps else figures["output_tokens_per_s"])


def measure_context(report: Report, server: Server, divisor: int, deadline: Deadline) -> None:
    """The short context goes before and after, so that a change in the card's clock falls on it."""
    row, answer = report.rows["context"], max(loads.ANSWER // divisor, 4)
    before, row.ours, after = (
        decode_rate(server, context // divisor, answer, deadline)
        for context in (SHORT, LONG, SHORT)
    )
    row.peer = max(before, after)
    report.show("context")


def measure_workspace(report: Report, server: Server, divisor: int, deadline: Deadline) -> None:
    """All that the device holds beside weights and cache, the CUDA runtime included."""
    server = replace(server, timeout=deadline.seconds_left())
    with peak_device_bytes() as peak:
        figures = server.bench(input_len=LONGEST // divisor, output_len=1, requests=1, warmup=0)
    weights, cache = server.weight_and_cache_bytes()
    row = report.rows["workspace"]
    row.ours = (peak.result() - weights - cache) / 1e9
    row.note = (
        f"beside {weights / 1e9:.1f} GB of weights and {cache / 1e9:.1f} of cache; "
        f"prefill at {figures['prefill_tokens_per_s']['median']:,.0f} tok/s"
    )
    report.show("workspace")


def measure(
    report: Report, config: Config, flags: list[str], divisor: int, deadline: Deadline
) -> None:
    """`divisor` shortens every context."""
    report.setting["layers"] = config["num_hidden_layers"]
    report.say(f"serving {config['num_hidden_layers']} layers of random weights")
    flags = [f"--max-model-len={LONGEST // divisor + 16}", "--no-enable-prefix-caching", *flags]
    with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
        (Path(folder) / "config.json").write_text(json.dumps(config))
        with serve(Path(folder), *flags, timeout=deadline.seconds_left()) as server:
            for name, fill in {"context": measure_context, "workspace": measure_workspace}.items():
                if name in report.rows:
                    with report.attempt(name):
                        fill(report, server, divisor, deadline)
