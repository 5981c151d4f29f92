"""The HTML templates and the ES modules of the review, which `report.html` and the server share."""

import re
from importlib import resources

import jinja2

from silt_jax.host.progress import format_metric
from silt_jax.images import overlays
from silt_jax.report.previews import encode_data_url

_RELATIVE_IMPORT = re.compile(r'(?<= from ")\./')


def create_environment(*packages: str) -> jinja2.Environment:
    """Returns an environment with the templates in `web/` of `packages` and of this package."""
    loaders = [jinja2.PackageLoader(package, "web") for package in (*packages, __package__)]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["metric"] = format_metric
    environment.globals |= {"added": overlays.ADDED, "removed": overlays.REMOVED}
    return environment


def create_import_map() -> dict[str, dict[str, str]]:
    """Returns each module as a data URL, by its file name. A page at a `file:` URL cannot import files."""
    paths = sorted((resources.files(__package__) / "web").iterdir(), key=lambda path: path.name)
    sources = {path.name: path.read_text(encoding="utf-8") for path in paths if path.name.endswith(".js")}
    return {
        "imports": {
            name: encode_data_url(_RELATIVE_IMPORT.sub("", source).encode(), "text/javascript")
            for name, source in sources.items()
        }
    }
