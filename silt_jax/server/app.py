"""The ASGI application: one page, its routes, and the HTTP API."""

import mimetypes
from collections.abc import Sequence
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.staticfiles import StaticFiles

from silt_jax import __version__
from silt_jax.commands.models import Models
from silt_jax.errors import SiltError
from silt_jax.report import templates
from silt_jax.server import api
from silt_jax.server.context import Context
from silt_jax.server.editor import Editor
from silt_jax.server.guard import AccessPolicy, Guard
from silt_jax.server.responses import AsciiJsonResponse, add_error_handlers
from silt_jax.server.reviewer import Reviewer


def _create_screen(input_paths: Sequence[Path], context: Context) -> Editor | Reviewer:
    runs = [path for path in input_paths if (path / "run.json").is_file()]
    if runs and len(input_paths) > 1:
        raise SiltError(f"{runs[0]}: is a run, which is reviewed alone. Pass one run, or only images.")
    return Reviewer(runs[0], context) if runs else Editor(input_paths, context)


def create_app(
    input_paths: Sequence[Path], *, models: Models, out: Path | None, temporary_directory: Path, policy: AccessPolicy
) -> FastAPI:
    context = Context(models, out, temporary_directory)
    screen = _create_screen(input_paths, context)
    template = templates.create_environment(__package__).get_template(screen.template_name)
    # FastAPI's documentation pages load their scripts from another host.
    app = FastAPI(
        title="silt", version=__version__, docs_url=None, redoc_url=None, default_response_class=AsciiJsonResponse
    )
    app.add_middleware(Guard, policy=policy)
    add_error_handlers(app)
    for router in (api.create_router(context), context.downloads.router, screen.router):
        app.include_router(router)

    @app.get("/", include_in_schema=False)
    def render_page() -> Response:
        return Response(
            template.render(screen.get_template_variables()).encode(errors="replace"), media_type="text/html"
        )

    mimetypes.add_type("text/javascript", ".js")  # The Windows registry may name a type that browsers refuse.
    for package in ("report", "server"):  # The URLs mirror the directories, so relative imports resolve in both.
        app.mount(f"/static/{package}/web", StaticFiles(packages=[(f"silt_jax.{package}", "web")]))
    return app
