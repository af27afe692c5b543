"""What the names of tensors tell of a transformers model. No model is built, so names are all there is."""

import re
from collections.abc import Iterable, Iterator

from .entries import Entry, Scaled
from .errors import CheckpointError
from .settings import Settings

_EMBEDDING = re.compile(r".*embed.*|(.*_)?embd?|wte|wpe|shared|relative_attention_bias")
_HEADS = ("lm_head", "output", "score", "classifier")
_ROUTERS = ("gate", "router", "shared_expert_gate", "ffn_gate_inp")

# Layers that read one input. Servers fuse each set into one product, which has one tensor factor.
_FUSED = (
    ("q_proj", "k_proj", "v_proj"),
    ("wq", "wk", "wv"),
    ("query", "key", "value"),
    ("q", "k", "v"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("wi_0", "wi_1"),
)

# These keep the layers of their blocks in Conv1D modules.
_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")

# A head that is tied to the embeddings is in no file.
_TIED_HEADS = {
    "bert": "cls.predictions.decoder",
    "biogpt": "output_projection",
    "distilbert": "vocab_projector",
    "modernbert": "decoder",
    "roberta": "lm_head.decoder",
    "whisper": "proj_out",
    "xlm-roberta": "lm_head.decoder",
}

# The models whose layers are known to have the sizes below, each a product of settings and numbers.
_LLAMA_LIKE = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen2_moe", "qwen3_moe", "gemma", "gpt_oss")
_SIZES = {
    "self_attn.q_proj.weight": ("num_attention_heads*head_dim", "hidden_size"),
    "self_attn.k_proj.weight": ("num_key_value_heads*head_dim", "hidden_size"),
    "self_attn.v_proj.weight": ("num_key_value_heads*head_dim", "hidden_size"),
    "self_attn.o_proj.weight": ("hidden_size", "num_attention_heads*head_dim"),
    "mlp.gate_proj.weight": ("intermediate_size", "hidden_size"),
    "mlp.up_proj.weight": ("intermediate_size", "hidden_size"),
    "mlp.down_proj.weight": ("hidden_size", "intermediate_size"),
    "mlp.experts.gate_up_proj": ("num_local_experts", "2*intermediate_size", "hidden_size"),
    "mlp.experts.down_proj": ("num_local_experts", "hidden_size", "intermediate_size"),
}


def module_of(name: str) -> str:
    return name.removesuffix(".weight")


def _leaf(name: str) -> str:
    return module_of(name).rpartition(".")[2]


def is_embedding(name: str) -> bool:
    return _EMBEDDING.fullmatch(_leaf(name)) is not None


def role(name: str) -> str | None:
    """What a matrix is, if it is of a kind that is usually left dense."""
    if is_embedding(name):
        return "embedding"
    # Some routers keep their matrix in a layer of their own, as in router.layer and gate.wg.
    if any(part in _ROUTERS for part in module_of(name).split(".")[-2:]):
        return "router"
    return "head" if _leaf(name) in _HEADS else None


def is_one_expert(name: str) -> bool:
    return re.search(r"\.experts\.[0-9]+\.[^.]+\.weight$", name) is not None


def is_expert_stack(name: str) -> bool:
    return name.endswith(("experts.gate_up_proj", "experts.down_proj"))


def is_stored_k_first(name: str, model_type: str | None) -> bool:
    """Whether the dense weight is `[..., K, N]`."""
    is_conv1d = model_type in _CONV1D_MODELS and _leaf(name) in ("c_attn", "q_attn", "c_proj", "c_fc")
    return is_conv1d or (model_type == "gpt_oss" and is_expert_stack(name))


def fused_set(name: str) -> str:
    """Equal for the layers that share a tensor factor."""
    parent, _, leaf = module_of(name).rpartition(".")
    return next((f"{parent}.{leaves[0]}" for leaves in _FUSED if leaf in leaves), f"{parent}.{leaf}")


def unnamed_layers(model_type: str | None) -> list[str]:
    """Linear layers of the loaded model that the files may not name: PhiMoE's gate becomes its router."""
    return [_TIED_HEADS.get(model_type or "", "lm_head"), *(["router"] if model_type == "phimoe" else [])]


def reading_order(name: str) -> str:
    """Sorts layer 2 before layer 10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name)


def size_errors(entries: Iterable[Entry], config: Settings) -> Iterator[CheckpointError]:
    """For the packed weights whose shapes disagree with the model's config."""
    if config.get("model_type", str) not in _LLAMA_LIKE:
        return
    for entry in entries:
        formulas = _SIZES.get(re.sub(r"^model\.layers\.[0-9]+\.", "", entry.name))
        if formulas is None or not isinstance(entry, Scaled):
            continue
        for size, formula in zip(entry.shape[::-1], formulas[::-1], strict=False):
            expected = _evaluate(formula, config)
            if expected and expected != size:
                yield entry.data.error(
                    f"unpacks to shape {list(entry.shape)}, but {config.file.name} has {formula} = {expected}"
                )
                break


def _evaluate(formula: str, config: Settings) -> int:
    """Zero if a setting is absent."""
    product = 1
    for term in formula.split("*"):
        product *= int(term) if term.isdecimal() else config.get(term, int) or 0
    return product
