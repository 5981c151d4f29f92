"""`POST /api/detect` and `POST /api/remove`. Each runs its command on the uploaded files, and returns what it wrote."""

import mimetypes
from collections.abc import Callable
from typing import Annotated, Any, Literal

import pydantic
from fastapi import APIRouter, File, Request, Response, UploadFile
from pydantic import Field

from silt_jax.commands.detect import detect_files
from silt_jax.commands.remove import parse_coordinates, remove_files
from silt_jax.removal.methods import METHODS, OPTIONS
from silt_jax.server import transfers
from silt_jax.server.context import Context
from silt_jax.server.responses import ErrorBody

_Coordinates = Annotated[str, Field(pattern=r"^ *-?\d{1,9}(\.\d+)?( *, *-?\d{1,9}(\.\d+)?)*$")]
_Threshold = Annotated[float | None, Field(description="Lower finds more shadow. By default the detector's")]

_ERRORS = {
    400: "A file or an option is invalid",
    401: "The token is missing",
    403: "The Host or the Origin is foreign",
    413: "An upload is over the limit",
    422: "A field is missing, unknown or malformed",
}
_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The file that the command writes, or a zip file if it writes several",
        "content": {
            name: {"schema": {"type": "string", "format": "binary"}} for name in ("image/*", "application/zip")
        },
    },
    **{
        status: {"description": text, "content": {"application/json": {"schema": ErrorBody.model_json_schema()}}}
        for status, text in _ERRORS.items()
    },
}


class _Form(pydantic.BaseModel, extra="forbid"):
    """A field that is None keeps the command's default."""

    image: UploadFile


class DetectForm(_Form):
    threshold: _Threshold = None
    tile_size: int | None = Field(None, description="For small shadows in large images; 0 for no tiles")
    fusion: bool | None = Field(None, description="Whether to fuse five views. By default as the model says")
    probabilities: bool | None = Field(None, description="Also returns NAME_probability.png")
    overlay: bool | None = Field(None, description="Also returns NAME_overlay.jpg")


class _RemoveForm(_Form):
    mask: UploadFile | None = Field(None, description="An image or an annotation file, instead of the detector's mask")
    keep: UploadFile | None = Field(None, description="A mask of the pixels that must not change")
    reference: UploadFile | None = Field(None, description="The reference image of the ilvr sampler")
    threshold: _Threshold = None
    strength: float | None = Field(None, description="The fraction of the change to apply, from 0 to 1")
    at: list[_Coordinates] = Field([], description="X,Y: removes only the shadow at this point")
    box: list[_Coordinates] = Field([], description="LEFT,TOP,RIGHT,BOTTOM: removes only the shadows that touch it")
    format: Literal["png", "same"] | None = Field(None, description="same: returns the input's format")
    comparison: bool | None = Field(None, description="Also returns NAME_comparison.jpg")
    save_mask: bool | None = Field(None, description="Also returns NAME_mask.png")
    shadow_class: str | None = Field(None, description="A value, a color or a label, if the mask has several")
    mask_orientation: Literal["upright", "stored"] | None = None
    polarity: Literal["auto", "white", "black"] | None = Field(None, description="The color of shadow in the mask")


_SAMPLER_FIELDS: dict[str, Any] = {
    "sampler": (str | None, Field(None, description=f"One of {', '.join(METHODS)}")),
    **{
        name: (option.value_type | None, Field(None, description=option.description))
        for name, option in OPTIONS.items()
    },
}
RemoveForm: Any = pydantic.create_model("RemoveForm", __base__=_RemoveForm, **_SAMPLER_FIELDS)

_ARGUMENT_NAMES = {"mask": "masks", "format": "output_format"}  # Where a command's differ from the form's.
_MASK_FIELDS = {"mask", "keep"}
_UPLOAD_FIELDS = {"image", "reference", *_MASK_FIELDS}


def create_router(context: Context) -> APIRouter:
    router = APIRouter(prefix="/api", responses=_RESPONSES, default_response_class=Response)

    def run_command(command: Callable[..., None], fields: dict[str, Any]) -> Response:
        with transfers.open_request_directory(context.temporary_directory) as directory:
            arguments = {name: value for name, value in fields.items() if value is not None}
            for name in arguments.keys() & _UPLOAD_FIELDS:
                arguments[name] = transfers.store_upload(
                    fields[name], directory, allows_annotations=name in _MASK_FIELDS
                )
            arguments = {_ARGUMENT_NAMES.get(name, name): value for name, value in arguments.items()}
            image_path, out = arguments.pop("image"), directory / "out"
            command([image_path], out=out, models=context.models, **arguments)
            path = transfers.pack_files(sorted(out.iterdir()), out, directory / f"{image_path.stem}.zip")
            media_type = mimetypes.guess_type(f"file{path.suffix}")[0] or "application/octet-stream"
            return Response(
                path.read_bytes(), headers=transfers.create_download_headers(path.name), media_type=media_type
            )

    @router.post("/detect", operation_id="detect")
    async def detect_shadows(request: Request, form: Annotated[DetectForm, File()]) -> Response:
        """Returns the shadow mask, as `silt detect` writes it."""
        return await context.queue.run_job(request, lambda: run_command(detect_files, dict(form)))

    @router.post("/remove", operation_id="remove")
    async def remove_shadows(request: Request, form: Annotated[RemoveForm, File()]) -> Response:
        """Returns the image without its shadows, as `silt remove` writes it."""
        fields = dict(form) | {name: list(map(parse_coordinates, getattr(form, name))) for name in ("at", "box")}
        return await context.queue.run_job(request, lambda: run_command(remove_files, fields))

    return router
