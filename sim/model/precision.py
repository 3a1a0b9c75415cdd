"""The formats in which weights are stored."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

# The kernels that multiply a format. `int4` stands for any narrow weights that are widened to 16 bits first.
FormatName = Literal["bf16", "fp8", "fp8_block", "nvfp4", "mxfp4", "int4"]


class Format(Struct, frozen=True, forbid_unknown_fields=True):
    kernel: FormatName
    bytes: Annotated[float, Meta(gt=0, le=8)]  # of a weight, with its share of the scales
    label: str


def integers(bits: int, group: int = 0, zero_points: bool = False) -> Format:
    """Each `group` of weights has a 16-bit scale. With none, a whole row shares one."""
    scale_bytes = (2 + (bits / 8 if zero_points else 0)) / group if group > 0 else 0
    return Format("int4", bits / 8 + scale_bytes, f"int{bits}")


BF16 = Format("bf16", 2, "bf16")
FP8 = Format("fp8", 1, "fp8")
FP8_BLOCK = Format("fp8_block", 1 + 4 / 128**2, "fp8")
MXFP8 = Format("fp8_block", 1 + 1 / 32, "mxfp8")
NVFP4 = Format("nvfp4", 0.5 + 1 / 16, "nvfp4")
NVFP4_WEIGHTS_ONLY = Format("int4", NVFP4.bytes, "nvfp4")
MXFP4 = Format("mxfp4", 0.5 + 1 / 32, "mxfp4")
INT4 = integers(4, group=128)

BY_LABEL = {format.label: format for format in (BF16, FP8, NVFP4, MXFP4, INT4)}
