"""Rendering of the HTML reports. Each report is a single file that opens without a network."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ec_jax.runtime.files import open_atomic


def encode_data_url(pixels: np.ndarray, side: int) -> str:
    """Encodes an image `[height, width, channels]` as a data URL, shrunk to at most `side` pixels a side.

    Images of up to 48 pixels a side become lossless PNG, and larger ones JPEG.
    """
    from PIL import Image

    image = Image.fromarray(pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0])
    content = io.BytesIO()
    image.thumbnail((side, side))
    image_format = "png" if max(image.size) <= 48 else "jpeg"
    image.save(content, image_format, quality=80)
    return f"data:image/{image_format};base64,{base64.b64encode(content.getvalue()).decode()}"


def write_page(path: Path, template: str, **values: Any) -> None:
    """Renders the Jinja `template`, a path inside the package, to `path`. Text in `values` is HTML-escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ec_jax", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["percent"] = lambda value: "unknown" if value is None else f"{value:.1%}"
    environment.filters["count"] = lambda value: "unknown" if value is None else f"{value:,}"
    with open_atomic(path) as file:
        file.writelines(environment.get_template(template).generate(**values))
