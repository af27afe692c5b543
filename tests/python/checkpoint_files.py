"""Writes and reads checkpoints as other tools do, byte by byte. Nothing here imports microtile."""

import json
import struct
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

import oracle

BF16, E4M3, E8M0 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
DTYPES = {
    "U8": np.uint8,
    "U32": np.uint32,
    "I64": np.int64,
    "BOOL": np.bool_,
    "F16": np.float16,
    "F32": np.float32,
    "BF16": BF16,
    "F8_E4M3": E4M3,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": E8M0,
}
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 64,
    "intermediate_size": 96,
    "head_dim": 16,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "num_hidden_layers": 1,
    "vocab_size": 40,
    "tie_word_embeddings": True,
}
LAYER = "model.layers.0."
Q, K, V, O = (f"{LAYER}self_attn.{letter}_proj" for letter in "qkvo")  # noqa: E741
GATE, UP, DOWN = (f"{LAYER}mlp.{name}_proj" for name in ("gate", "up", "down"))
SHAPES = {Q: (32, 64), K: (16, 64), V: (16, 64), O: (64, 32), GATE: (96, 64), UP: (96, 64), DOWN: (64, 96)}
EMBEDDING = "model.embed_tokens.weight"
NORMS = "model.norm.weight", f"{LAYER}input_layernorm.weight", f"{LAYER}post_attention_layernorm.weight"


def write_safetensors(path, tensors, metadata=None):
    """As MLX does, with no padding: the data start at an odd address."""
    names = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
    header, data = {"__metadata__": metadata or {"format": "pt"}}, b""
    for name, array in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": names[array.dtype], "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_tensors(folder):
    tensors = {}
    for path in folder.glob("*.safetensors"):
        content = path.read_bytes()
        start = 8 + struct.unpack_from("<Q", content)[0]
        for name, row in json.loads(content[8:start]).items():
            if name != "__metadata__":
                data = content[start:][slice(*row["data_offsets"])]
                tensors[name] = np.frombuffer(data, DTYPES[row["dtype"]]).reshape(row["shape"])
    return tensors


def read_json(path):
    return json.loads(path.read_text())


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def assert_holds(actual, expected):
    """A ScaledTensor against the oracle's."""
    assert (actual.format, actual.shape) == (expected.format, expected.shape)
    assert_same(actual.data, expected.data)
    assert_same(actual.with_scale_layout("row_major").scales, expected.scales)
    assert (actual.global_scale is None) == (expected.factor is None)
    if expected.factor is not None:
        np.testing.assert_array_max_ulp(actual.global_scale, expected.factor, 1)


@dataclass
class Files:
    """A checkpoint that a test may change before it is written, and what it should load as."""

    config: dict | None
    stored: dict
    expected: dict
    metadata: dict = field(default_factory=dict)
    other_json: dict = field(default_factory=dict)

    @property
    def settings(self):
        return self.config["quantization_config"]

    def write(self, folder, shards=1):
        """Neighbours go to different shards, so a weight is apart from its scales."""
        folder.mkdir(parents=True, exist_ok=True)
        documents = self.other_json | ({} if self.config is None else {"config.json": self.config})
        files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
        if shards == 1:
            files = ["model.safetensors"]
        weight_map = {name: files[i % shards] for i, name in enumerate(self.stored)}
        if shards > 1:
            documents["model.safetensors.index.json"] = {"metadata": {}, "weight_map": weight_map}
        for file in files:
            part = {name: array for name, array in self.stored.items() if weight_map[name] == file}
            write_safetensors(folder / file, part, self.metadata)
        for name, document in documents.items():
            (folder / name).write_text(json.dumps(document, indent=2))
        return folder


def weights(rng, shape):
    return (rng.standard_normal(shape) * rng.uniform(0.02, 0.2)).astype(BF16)


def scaled(rng, shape, format):
    """Its scales do not follow from its codes, as after a search, so a reader cannot recompute them."""
    q = oracle.quantize(weights(rng, shape), format)
    q.scales -= rng.integers(0, 2, q.scales.shape, np.uint8)
    return q


def dense(rng):
    tensors = {f"{module}.weight": weights(rng, shape) for module, shape in SHAPES.items()}
    tensors |= {EMBEDDING: weights(rng, (40, 64))} | {name: 1 + weights(rng, 64) for name in NORMS}
    tensors = {name: array.astype(BF16) for name, array in tensors.items()}
    return Files(dict(LLAMA), tensors, dict(tensors))


def _packed(rng, format, parts_of, settings):
    """`format` may be a function of the module."""
    files = dense(rng)
    for module, shape in SHAPES.items():
        q = scaled(rng, shape, format(module) if callable(format) else format)
        del files.stored[f"{module}.weight"]
        files.stored |= {f"{module}.{part}": array for part, array in parts_of(q).items()}
        files.expected[f"{module}.weight"] = q
    files.config["quantization_config"] = settings
    return files


def _codes(q):
    return q.data.view(E4M3) if q.format == "mxfp8_e4m3" else q.data


def _scales(q):
    return q.scales.view(E4M3) if q.format == "nvfp4" else q.scales


def _arguments(format):
    element, _, block = oracle.FORMATS[format]
    strategy = "tensor_group" if format == "nvfp4" else "group"
    return {"num_bits": element.bits, "type": "float", "group_size": block, "strategy": strategy}


def config_group(format, targets, activations=False):
    storage = "mxfp8-quantized" if format == "mxfp8_e4m3" else f"{format[:5]}-pack-quantized"
    inputs = _arguments(format) if activations else None
    return {"format": storage, "targets": targets, "weights": _arguments(format), "input_activations": inputs}


def compressed_tensors(rng, format, groups=None):
    def parts_of(q):
        parts = {"weight" if q.format == "mxfp8_e4m3" else "weight_packed": _codes(q)}
        parts["weight_scale"] = _scales(q)
        if q.format == "nvfp4":
            parts |= {"weight_global_scale": 1 / q.factor[None], "input_global_scale": np.float32([512])}
        return parts

    groups = groups or [config_group(format, ["Linear"], activations=format != "mxfp4")]
    settings = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": "mixed-precision" if groups[1:] else groups[0]["format"],
        "config_groups": {f"group_{i}": group for i, group in enumerate(groups)},
        "ignore": ["lm_head"],
    }
    return _packed(rng, format, parts_of, settings)


def modelopt(rng, format):
    def parts_of(q):
        parts = {"weight": _codes(q), "weight_scale": _scales(q)}
        if q.format == "nvfp4":
            parts |= {"weight_scale_2": q.factor, "input_scale": np.array(1 / 512, np.float32)}
        return parts

    names = {"nvfp4": "NVFP4", "mxfp4": "mxfp4", "mxfp8_e4m3": "MXFP8"}
    if callable(format):
        layers = {module: {"quant_algo": names[format(module)]} for module in SHAPES}
        settings = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    else:
        settings = {"quant_algo": names[format]}
    files = _packed(rng, format, parts_of, settings | {"quant_method": "modelopt", "ignore": ["lm_head"]})
    files.other_json["hf_quant_config.json"] = {"producer": {"name": "modelopt"}, "quantization": settings}
    return files


def mlx_settings(format):
    element, _, block = oracle.FORMATS[format]
    return {"group_size": block, "bits": element.bits, "mode": format[:5]}


def mlx(rng, format):
    def parts_of(q):
        q.factor = None
        return {"weight": q.data.view(np.uint32), "scales": q.scales}

    files = _packed(rng, format, parts_of, mlx_settings(format("") if callable(format) else format))
    files.config["quantization"] = files.settings
    return files


def torchao(rng, format, swizzled=True):
    def parts_of(q):
        # NaN in the padding is no damage.
        scales = oracle.arrange(q.scales, "nvidia_128x4", 0xFF).reshape(32, -1) if swizzled else q.scales
        parts = {"_weight_qdata": _codes(q), "_weight_scale": scales.view(E4M3 if is_nvfp4 else E8M0)}
        return parts | ({"_weight_per_tensor_scale": q.factor} if is_nvfp4 else {})

    is_nvfp4 = format == "nvfp4"
    files = _packed(rng, format, parts_of, {"quant_method": "torchao"})
    data = {"block_size": oracle.FORMATS[format].block, "is_swizzled_scales": swizzled}
    if not is_nvfp4:
        element = {"mxfp4": "float4_e2m1fn_x2", "mxfp8_e4m3": "float8_e4m3fn", "mxfp8_e5m2": "float8_e5m2"}
        data["elem_dtype"] = {"_type": "torch.dtype", "_data": element[format]}
    packed = {
        "_type": "NVFP4Tensor" if is_nvfp4 else "MXTensor",
        "_data": data,
        "_tensor_data_names": ["qdata", "scale"] + ["per_tensor_scale"] * is_nvfp4,
    }
    for name, tensor in files.expected.items():
        files.metadata[name] = json.dumps(
            packed if isinstance(tensor, oracle.Scaled) else {"_type": "Tensor"}
        )
    files.metadata["tensor_names"] = json.dumps(list(files.expected))
    return files


def gpt_oss(rng, naming):
    sizes = {"model_type": "gpt_oss", "num_local_experts": 3, "hidden_size": 64, "intermediate_size": 96}
    if naming == "original":
        names, separator, config = ["block.0.mlp.mlp1_weight", "block.0.mlp.mlp2_weight"], ".", None
    else:
        names, separator = [f"{LAYER}mlp.experts.gate_up_proj", f"{LAYER}mlp.experts.down_proj"], "_"
        config = sizes | {"quantization_config": {"quant_method": "mxfp4"}}
    files = Files(config, {}, {})
    for name, shape in zip(names, [(3, 192, 64), (3, 64, 96)], strict=True):
        q = files.expected[name] = scaled(rng, shape, "mxfp4")
        files.stored[f"{name}{separator}blocks"] = q.data.reshape(*shape[:2], -1, 16)
        files.stored[f"{name}{separator}scales"] = q.scales
        bias = f"{name.removesuffix('_weight')}_bias"
        files.stored[bias] = files.expected[bias] = weights(rng, shape[:2])
    return files


def ggml_records(q):
    """A GGUF tensor's type, shape and bytes."""
    block, blocks_per_record, kind = (16, 4, 40) if q.format == "nvfp4" else (32, 1, 39)
    low, high = np.moveaxis(q.codes.reshape(-1, blocks_per_record, 2, block // 2), 2, 0)
    codes = (low | high << 4).reshape(len(low), -1)
    return kind, q.shape, np.hstack([q.scales.reshape(-1, blocks_per_record), codes]).tobytes()


def ggml_dense(array):
    return {"float32": 0, "float16": 1, "bfloat16": 30}[array.dtype.name], array.shape, array.tobytes()


def write_gguf(path, tensors, split_count=0):
    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 2)
    header += text("general.architecture") + struct.pack("<I", 8) + text("test")
    header += text("split.count") + struct.pack("<IH", 2, split_count)
    data = b""
    for name, (kind, shape, content) in tensors.items():
        data += bytes(-len(data) % 32)
        header += text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, len(data))
        data += content
    path.write_bytes(header + bytes(-len(header) % 32) + data)
    return path


# Every convention that has a config, with its formats.
CONVENTIONS = [
    *((compressed_tensors, format) for format in ("nvfp4", "mxfp4", "mxfp6_e2m3", "mxfp8_e4m3")),
    *((maker, format) for maker in (modelopt, mlx, torchao) for format in ("nvfp4", "mxfp4", "mxfp8_e4m3")),
    (torchao, "mxfp8_e5m2"),
    (gpt_oss, "transformers"),
    (gpt_oss, "original"),
]
