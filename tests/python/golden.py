"""The quantization cases that torchao and gfloat recorded."""

import oracle
from oracle import FORMATS, MX_FORMATS, RULES, Scaled

# File, format, and the options that reproduce it.
RECIPES = [
    *((f"torchao_{f}_{rule}", f, {"rule": rule}) for f in MX_FORMATS if f != "mxint8" for rule in RULES),
    ("gfloat_mxint8", "mxint8", {}),
    ("torchao_nvfp4_two_level", "nvfp4", {}),
    ("torchao_nvfp4_one_level", "nvfp4", {"global_scale": 1.0}),
]
# torchao's bytes for these come from 0/0, from an overflow, or from casting NaN.
ACCIDENTS = {
    "torchao_nvfp4_two_level": {"allzero", "subnormal", "nonfinite"},
    "torchao_nvfp4_one_level": {"nonfinite"},
}


def cases(vectors, file, format):
    """Yields each case's name, input, quantized form and dequantized form."""
    recorded = vectors(f"quantize/{file}")
    names = {key.split(".")[0] for key in recorded} - ACCIDENTS.get(file, set())
    assert names
    for name in sorted(names):
        x, codes = vectors("quantize/inputs")[name], recorded[f"{name}.elements"]
        if FORMATS[format].element.bits == 4:
            codes = oracle.unpack(codes, 4, x.shape[-1])
        q = Scaled(format, codes, recorded[f"{name}.scales"], recorded.get(f"{name}.global_scale"))
        yield name, x, q, recorded[f"{name}.dequant"]
