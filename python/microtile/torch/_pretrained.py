"""Loads a packed checkpoint into its transformers model.

transformers loads the model itself, since it knows how each one renames, ties and casts its tensors. It is
given a placeholder of one element for each packed weight. The layers in which those end up are then replaced.
"""

from __future__ import annotations

import copy
import os
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .. import Checkpoint, CheckpointError, load
from .._ops import dequantize
from .._scaled_tensor import ScaledTensor, concatenate
from ._ops import dense_name
from ._parts import as_tensor, format_of, join
from ._swap import is_transposed, swap, weights_of

# Most checkpoints store each expert by itself, and transformers stacks them: gate above up.
_EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(gate_proj|up_proj|down_proj|w1|w3|w2)\.weight")
_STACKS = {"gate_proj": "gate_up_proj", "up_proj": "gate_up_proj", "down_proj": "down_proj"}
_STACKS |= {"w1": "gate_up_proj", "w3": "gate_up_proj", "w2": "down_proj"}

_LOADING_OPTIONS = "attn_implementation", "experts_implementation", "generation_config"


@dataclass
class _Packed:
    """A packed parameter of the model, and the tensors of the checkpoint that make it up."""

    name: str
    shape: tuple[int, ...]
    sources: list[str]
    placeholder: torch.Tensor = field(init=False)


def from_pretrained(
    path: str | os.PathLike[str],
    *,
    device: Any = "cpu",
    dtype: torch.dtype | str = "auto",
    quantize_inputs: bool = False,
    model_class: Any = None,
    revision: str | None = None,
    **options: Any,
) -> Any:
    """The transformers model of a checkpoint, with the weights still packed, in evaluation mode.

    Args:
        path: A folder or a hub name, as for `microtile.load`.
        device: Where the whole model goes.
        dtype: Of the activations and the dense tensors. By default bfloat16, unless they are float32.
        quantize_inputs: Quantizes the inputs of the layers for which the checkpoint asks it (W4A4, W8A8).
        model_class: By default the architecture that config.json names.
        revision: For a hub name.
        options: `attn_implementation`, `experts_implementation`, `generation_config`, and new values for the
            settings of config.json.
    """
    import transformers

    # Both fail now if they are going to, and not after minutes of loading.
    device = torch.empty(0, device=device).device
    dtype = dtype if dtype == "auto" else getattr(torch, dense_name(dtype, "dtype"))
    checkpoint = load(path, revision=revision)
    if "model_type" not in checkpoint.config:
        raise CheckpointError(f"{checkpoint.path}: transformers needs a config.json with a model_type")
    folder = checkpoint.path if checkpoint.path.is_dir() else checkpoint.path.parent
    changes = {key: options.pop(key) for key in list(options) if key not in _LOADING_OPTIONS}
    config = _config(folder, checkpoint.convention is not None, changes)
    if model_class is None:
        model_class = getattr(transformers, (config.architectures or [""])[0], None)
    if transformers.PreTrainedModel not in getattr(model_class, "__mro__", ()):
        raise CheckpointError(
            f"{folder / 'config.json'}: transformers has no model named by architectures = "
            f"{config.architectures}, or by model_class: pass a class such as LlamaForCausalLM"
        )
    if dtype == "auto":
        dtype = _usual_dtype(checkpoint, config)
    if (folder / "generation_config.json").exists():
        options.setdefault("generation_config", transformers.GenerationConfig.from_pretrained(folder))

    with torch.device("meta"):
        outline = model_class(copy.deepcopy(config))
    state, placeholders = _state(checkpoint, outline, dtype)
    # A size that differs is reported below, with the names of the file and the tensor.
    options |= {"ignore_mismatched_sizes": True, "output_loading_info": True}
    model, report = model_class.from_pretrained(None, config=config, state_dict=state, dtype=dtype, **options)
    _check(checkpoint, model, report, placeholders)
    _fill(checkpoint, model, placeholders, device, quantize_inputs)
    model.name_or_path = model.config.name_or_path = str(path)
    return model.to(device)


def _config(folder: Path, is_packed: bool, changes: dict[str, Any]) -> Any:
    from transformers import AutoConfig

    def read(**settings: Any) -> Any:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False, **settings)
        if is_packed:
            for key in "quantization_config", "quantization":
                vars(config).pop(key, None)
        return config

    if unknown := changes.keys() - read().to_dict().keys():
        raise TypeError(
            f"from_pretrained does not take {min(unknown)}: beside device, dtype and revision, it takes "
            f"{', '.join(_LOADING_OPTIONS)} and the settings of config.json"
        )
    return read(**changes)


def _usual_dtype(checkpoint: Checkpoint, config: Any) -> torch.dtype:
    """Never float16, whose products on a GPU are several times slower than bfloat16's."""
    stored = (tensor.dtype for tensor in checkpoint.values() if not isinstance(tensor, ScaledTensor))
    return torch.float32 if str(config.dtype or next(stored, None)).endswith("float32") else torch.bfloat16


def _state(
    checkpoint: Checkpoint, outline: nn.Module, dtype: torch.dtype
) -> tuple[dict[str, torch.Tensor], dict[int, _Packed]]:
    """The tensors for transformers, and what each placeholder among them stands for, by its address."""
    layers = dict(outline.named_modules())
    layers |= {name.removeprefix(f"{outline.base_model_prefix}."): layer for name, layer in layers.items()}
    state: dict[str, torch.Tensor] = {}
    weights: list[_Packed] = []
    stacks: dict[str, list[tuple[int, str, str]]] = {}
    for name, tensor in checkpoint.items():
        if not isinstance(tensor, ScaledTensor):
            # The KV cache is not quantized here.
            if not name.endswith((".k_scale", ".v_scale")):
                state[name] = as_tensor(tensor)
        elif (match := _EXPERT.fullmatch(name)) and name.removesuffix(".weight") not in layers:
            stacks.setdefault(f"{match[1]}.{_STACKS[match[3]]}", []).append((int(match[2]), match[3], name))
        else:
            weights.append(_Packed(name, tensor.shape, [name]))
    weights += [_stack(checkpoint, name, sorted(parts)) for name, parts in stacks.items()]

    for weight in weights:
        placeholder = torch.full((), torch.nan, dtype=dtype, device="cpu").expand(weight.shape)
        layer = layers.get(weight.name.rpartition(".")[0])
        weight.placeholder = placeholder.mT if layer is not None and is_transposed(layer) else placeholder
        state[weight.name] = weight.placeholder
    return state, {weight.placeholder.data_ptr(): weight for weight in weights}


def _stack(checkpoint: Checkpoint, name: str, parts: list[tuple[int, str, str]]) -> _Packed:
    experts, kinds = parts[-1][0] + 1, 2 if name.endswith("gate_up_proj") else 1
    sources = [source for _, _, source in parts]
    forms = {(checkpoint[source].format, checkpoint[source].shape) for source in sources}
    if len(sources) != experts * kinds or len(forms) != 1:
        raise CheckpointError(
            f"{checkpoint.path}: the experts of {name} must all be packed, in one format and shape"
        )
    n, k = checkpoint[sources[0]].shape
    return _Packed(name, (experts, kinds * n, k), sources)


def _check(checkpoint: Checkpoint, model: nn.Module, report: Any, placeholders: dict[int, _Packed]) -> None:
    """transformers would only warn, and fill the gaps with random numbers."""
    if mismatched := report["mismatched_keys"]:
        name, stored, wanted = min(mismatched)
        raise CheckpointError(
            f"{checkpoint.path}: {name} has shape {list(stored)}, but the config gives {list(wanted)}"
        )
    if missing := report["missing_keys"]:
        raise CheckpointError(
            f"{checkpoint.path}: {min(missing)} is missing, of {len(missing)} tensors in all"
        )
    for name, parameter in model.named_parameters():
        weight = placeholders.get(parameter.data_ptr())
        is_placeholder = weight is not None and weight.placeholder.shape == parameter.shape
        # A placeholder is NaN, so whatever was cast, cut or joined from one shows it.
        if not is_placeholder and parameter.isnan().any():
            raise CheckpointError(
                f"{checkpoint.path}: {name} holds NaN, or {type(model).__name__} converts it as it loads, "
                "which cannot be done to a packed tensor"
            )


def _fill(
    checkpoint: Checkpoint,
    model: nn.Module,
    placeholders: dict[int, _Packed],
    device: Any,
    quantize_inputs: bool,
) -> None:
    def source(layer: nn.Module, parameter: nn.Parameter) -> tuple[ScaledTensor, dict[str, Any]]:
        weight = placeholders[parameter.data_ptr()]
        inputs = _input_options(checkpoint, weight.sources) if quantize_inputs else {}
        return _read(checkpoint, weight), {"device": device, "dtype": parameter.dtype, **inputs}

    def is_packed(layer: nn.Module) -> bool:
        weights = weights_of(layer).values()
        return bool(weights) and all(weight.data_ptr() in placeholders for weight in weights)

    swap(model, [name for name, layer in model.named_modules() if is_packed(layer)], source)
    decoded = []
    for name, parameter in model.named_parameters():
        if weight := placeholders.get(parameter.data_ptr()):
            layer = model.get_submodule(name.rpartition(".")[0])
            dense = as_tensor(dequantize(_read(checkpoint, weight), parameter.dtype))
            parameter.data = dense.mT.contiguous() if is_transposed(layer) else dense
            if not isinstance(layer, nn.Embedding):
                decoded.append(name)
    if decoded:
        warnings.warn(
            f"no packed layer can hold {len(decoded)} weights such as {decoded[0]}, so they are dense",
            stacklevel=3,
        )


def _read(checkpoint: Checkpoint, weight: _Packed) -> ScaledTensor:
    if weight.sources == [weight.name]:
        whole: ScaledTensor = checkpoint[weight.name]
        return whole
    rows = concatenate(checkpoint[source].with_scale_layout("row_major") for source in weight.sources)
    data, scales, factor = (
        None if part is None else as_tensor(part).unflatten(0, weight.shape[:2])
        for part in (rows.data, rows.scales, rows.global_scale)
    )
    return join(data, scales, factor, rows.format, weight.shape[2])


def _input_options(checkpoint: Checkpoint, names: list[str]) -> dict[str, Any]:
    format = checkpoint.input_formats.get(names[0])
    if format is None:
        return {}
    if format_of(format).has_factor:
        # Experts share one rounding of their input, so its factor must cover them all.
        scales = [checkpoint.input_scales[name] for name in names if name in checkpoint.input_scales]
        return {"input_format": format, "input_scale": max(scales, default=None)}
    # The rule of the tool that made the checkpoint.
    is_even = checkpoint.convention == "compressed-tensors" and format == "mxfp4"
    return {"input_format": format, "input_rule": "even" if is_even else "rceil"}
