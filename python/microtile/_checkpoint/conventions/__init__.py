"""One module for each tool's convention. Names alone do not tell them apart, so the config decides."""

from ..architecture import module_of
from ..settings import Settings
from ..storage import Store
from . import compressed_tensors, gpt_oss, mlx, modelopt, torchao
from .base import CODE_DTYPES, Reader, Writer

WRITERS: dict[str, Writer] = {
    writer.convention: writer for writer in (compressed_tensors.Output(), modelopt.Output(), gpt_oss.Output())
}

# A product without these would be wrong.
_EXTRA_TERMS = {
    "pre_quant_scale": "an AWQ pre-scale of the input",
    "act_pre_scale": "an AWQ pre-scale of the input",
    "svdquant_lora_a": "an SVDQuant low-rank term",
    "svdquant_lora_b": "an SVDQuant low-rank term",
    "weight_g_idx": "a GPTQ reordering of columns",
}
_PARTS = (
    "weight_packed",
    "weight_scale",
    "weight_scale_2",
    "weight_scale_inv",
    "weight_global_scale",
    "_weight_qdata",
)


def writer_for(convention: str) -> Writer:
    if convention not in WRITERS:
        raise ValueError(f"the convention {convention!r} cannot be written: expected {', '.join(WRITERS)}")
    return WRITERS[convention]


def reader_for(config: Settings, store: Store) -> Reader | None:
    if isinstance(config.values.get("quantization"), dict) and "bits" in config.values["quantization"]:
        return mlx.Input(config.section("quantization"))
    settings = (
        config.section("quantization_config")
        or config.section("text_config").section("quantization_config")
        or config.section("compression_config")
    )
    method = settings.get("quant_method", str)
    if method == "compressed-tensors":
        return compressed_tensors.Input(settings)
    if method == "torchao" or (method is None and "tensor_names" in store.metadata):
        return torchao.Input(store)
    if method == "mxfp4" or (method is None and gpt_oss.has_experts(store)):
        return gpt_oss.Input()
    if method is not None and not method.startswith("modelopt"):
        raise settings.error(
            "quant_method", f"is {method!r}: expected compressed-tensors, modelopt, mxfp4 or torchao"
        )
    second = Settings.read(config.file.with_name(modelopt.SECOND_CONFIG))
    if method or second or "quant_algo" in settings.values:
        return modelopt.Input(settings, second)
    if settings:
        raise settings.error("quant_method", "is missing")
    return None


def refuse_extra_terms(store: Store) -> None:
    for suffix, term in _EXTRA_TERMS.items():
        for _, stored in store.stems(suffix):
            raise stored.error(f"is {term}, which is not supported")


def is_part(name: str, dtype: str | None) -> bool:
    """Whether a tensor holds codes or scales, which would pass for weights if they were handed out."""
    is_coded = name.endswith(".weight") and dtype in CODE_DTYPES
    return is_coded or name.rpartition(".")[2] in _PARTS


def refuse_leftovers(store: Store, config: Settings, convention: str | None) -> None:
    for stored in store.tensors.values():
        # Where nothing speaks of scales, a weight of bytes or of FP8 is what it seems.
        may_be_coded = convention is not None or f"{module_of(stored.name)}.scales" in store.tensors
        if not is_part(stored.name, stored.dtype if may_be_coded else None):
            continue
        if convention is not None:
            raise stored.error(f"is part of a quantized weight, but not of one that {convention} describes")
        lack = "has no quantization_config" if config.file.exists() else "is missing"
        raise stored.error(f"is part of a quantized weight, but {config.file} {lack}")
