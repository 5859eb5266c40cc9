"""A transformers model's tensors, as our manifest has them."""


def manifest_tensors(model):
    buffers = {
        name: value if value.is_floating_point() else value.float()
        for name, value in model.named_buffers()
        if name.endswith(("correction_bias", "tid2eid"))
    }
    tensors = {}
    for name, value in (dict(model.named_parameters()) | buffers).items():
        module, _, last = name.rpartition(".")
        if last == "gate_up_proj":
            parts = zip(["gate_proj", "up_proj"], value.chunk(2, dim=1), strict=True)
            tensors |= {f"{module}.{own}.weight": part.flatten(0, 1) for own, part in parts}
        elif module.endswith("gate_up_proj"):
            parts = zip(["gate_proj", "up_proj"], value.chunk(2), strict=True)
            tensors |= {name.replace("gate_up_proj", own): part for own, part in parts}
        elif last == "down_proj":
            tensors[f"{name}.weight"] = value.flatten(0, 1)
        elif value.numel():
            tensors[name] = value
    return tensors


def float_bytes(tensors):
    return {name: value.detach().float().numpy().tobytes() for name, value in tensors.items()}
