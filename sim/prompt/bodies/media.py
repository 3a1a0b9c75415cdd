"""Token estimates for images and documents, from the formulas in Anthropic's vision and PDF guides."""

import base64
import io
import math
import re

from sim.rules import Rules

_PATCH_PIXELS = 28
_PAGE_TOKENS = 2250  # the middle of the documented 1,500 to 3,000


def image_tokens(data: str | None, rules: Rules) -> int | None:
    """The cost of a base64 image after the provider's downscaling, or None if its size cannot be read."""
    import imagesize

    try:
        width, height = imagesize.get(io.BytesIO(base64.b64decode(data or "")))
    except ValueError:
        return None
    if width <= 0 or height <= 0:
        return None
    scale = min(1.0, rules.image_max_edge / max(width, height))
    patches = math.ceil(width * scale / _PATCH_PIXELS) * math.ceil(height * scale / _PATCH_PIXELS)
    return min(patches, rules.image_max_tokens)


def document_tokens(data: str | None) -> int:
    """A guess at a PDF's cost. One that is given by reference, or hides its pages, counts as one page."""
    try:
        pages = len(re.findall(rb"/Type\s{0,8}/Page\b", base64.b64decode(data or "")))
    except ValueError:
        pages = 0
    return max(pages, 1) * _PAGE_TOKENS
