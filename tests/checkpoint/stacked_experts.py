"""A transformers model's tensors, as our manifest has them."""


def manifest_tensors(model):
    biases = {name: value for name, value in model.named_buffers() if "correction" in name}
    tensors = {}
    for name, value in (dict(model.named_parameters()) | biases).items():
        module, _, last = name.rpartition(".")
        if last == "gate_up_proj":
            parts = zip(["gate_proj", "up_proj"], value.chunk(2, dim=1), strict=True)
            tensors |= {f"{module}.{own}.weight": part.flatten(0, 1) for own, part in parts}
        elif last == "down_proj":
            tensors[f"{name}.weight"] = value.flatten(0, 1)
        elif value.numel():
            tensors[name] = value
    return tensors
