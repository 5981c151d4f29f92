"""The file `report.html`: the review as one page that needs no server."""

import re
from typing import Any

from etils import epath
from jinja2.utils import htmlsafe_json_dumps

from silt_jax import images
from silt_jax.data.decisions import Decisions
from silt_jax.host import storage
from silt_jax.images.reading import decode_raster
from silt_jax.report import previews, templates

# Thumbnails of the most changed images are embedded, so that the page also works without `report/`.
_EMBEDDED_IMAGE_COUNT, _THUMBNAIL_SIZE = 48, 256
_EMBEDDED_DECISIONS = re.compile(rb'(?<=<script id="decisions" type="application/json">)[^<]*')


def write_page(path: epath.Path, variables: dict[str, Any], decisions: Decisions) -> None:
    """Renders the page in the run directory. `variables` are those of `Review.describe_run`."""
    from silt_jax.report import plots  # Importing Matplotlib takes longer than applying decisions.

    run = variables["run"]
    preview_names = (
        name
        for item_id, *_ in run["rows"][:_EMBEDDED_IMAGE_COUNT]
        for name in (previews.get_image_name(item_id), previews.get_masks_name(item_id, run["tunedRound"]))
    )
    page = (
        templates.create_environment()
        .get_template("report.html")
        .render(
            variables,
            decisions=decisions.to_json(),
            thumbnails={
                name: _encode_thumbnail(path.parent / name) for name in preview_names if (path.parent / name).exists()
            },
            curves=previews.encode_data_url(plots.plot_run(variables["summary"]), "image/svg+xml"),
            import_map=templates.create_import_map(),
        )
    )
    storage.write_text(path, page)


def replace_decisions(path: epath.Path, decisions: Decisions) -> bool:
    """Updates the page's decisions. Returns False for a page from release 0.4 or earlier, which has no such part."""
    embedded = htmlsafe_json_dumps(decisions.to_json()).encode()
    page, match_count = _EMBEDDED_DECISIONS.subn(lambda _: embedded, path.read_bytes(), count=1)
    storage.write_bytes(path, page)
    return bool(match_count)


def _encode_thumbnail(path: epath.Path) -> str:
    pixels = decode_raster(path, path.read_bytes())[0].rgb
    thumbnail = images.resize_image(pixels, images.limit_longest_side(pixels.shape, _THUMBNAIL_SIZE))
    if path.suffix == ".jpg":
        return previews.encode_data_url(previews.encode_jpeg(thumbnail), "image/jpeg")
    return previews.encode_data_url(images.encode_image(thumbnail), "image/png")
