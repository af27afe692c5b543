"""One module for each tool's convention. Names alone do not tell them apart, so the config decides."""

from ..settings import Settings
from ..storage import Store
from . import compressed_tensors, gpt_oss, mlx, modelopt, torchao
from .base import Reader, Writer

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
    if "bits" in config.section("quantization").values:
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


def refuse_leftovers(store: Store, config: Settings, convention: str | None) -> None:
    """Codes that were handed out as a dense tensor would pass for weights."""
    leftovers = [stored for _, stored in store.stems(*(f".{part}" for part in _PARTS))]
    leftovers += [stored for stem, stored in store.stems(".scales") if f"{stem}.weight" in store.tensors]
    for stored in leftovers:
        if convention is not None:
            raise stored.error(f"is part of a quantized weight, but not of one that {convention} describes")
        lack = "has no quantization_config" if config.file.exists() else "is missing"
        raise stored.error(f"is part of a quantized weight, but {config.file} {lack}")
