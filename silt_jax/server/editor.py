"""The editor's routes."""

import functools
import secrets
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Request, Response, UploadFile

from silt_jax import images
from silt_jax.commands.outputs import Outputs
from silt_jax.commands.remove import ResultFiles
from silt_jax.errors import SiltError
from silt_jax.host import storage
from silt_jax.images.reading import read_header
from silt_jax.server import guard, transfers, views
from silt_jax.server.context import Context
from silt_jax.server.document import Document
from silt_jax.server.edits import Edit, History, reduce_edits
from silt_jax.server.library import Entry, Library
from silt_jax.server.work_queue import WorkQueue

_MAX_OPEN_DOCUMENTS = 3


class Editor:
    template_name = "editor.html"

    def __init__(self, input_paths: Sequence[Path], context: Context) -> None:
        self._context, self._arguments = context, [*input_paths, *context.models.local_paths]
        self._library = Library(input_paths, context.temporary_directory)
        self._out = context.out or context.temporary_directory / "results"
        if context.out:
            storage.check_outside_inputs([context.out], self._arguments, "--out")
        pipeline = context.models.get_remover().pipeline
        self._load_document = functools.lru_cache(_MAX_OPEN_DOCUMENTS)(lambda entry: Document(entry.path, pipeline))
        self._document_lock = threading.Lock()
        # Results of an earlier server may have had other edits, so only this one's are replaced without asking.
        self._output_settings = {"command": "serve", "server": secrets.token_hex(8)}
        self._saved_paths: dict[str, list[Path]] = {}  # By key.
        # An overview does not wait for full-size work, which is in the context's queue.
        self._overview_queue, self._thumbnail_queue = WorkQueue(), WorkQueue()

        self.router = router = APIRouter(prefix="/api/editor", include_in_schema=False)
        router.post("/images")(self._upload_image)
        router.delete("/images/{key}")(self._close_image)
        router.get("/images/{key}/thumbnail")(self._send_thumbnail)
        router.get("/images/{key}/history")(self._read_history)
        router.put("/images/{key}/history")(self._write_history)
        router.post("/images/{key}/view")(self._render_view)
        router.post("/images/{key}/save")(self._save_image)
        router.post("/archive")(self._create_archive)

    def get_template_variables(self) -> dict[str, Any]:
        entries = list(map(self._describe_entry, self._library.list_entries()))
        return {
            "is_empty": not entries,
            "max_mebibytes": guard.MAX_UPLOAD_BYTES >> 20,
            "max_megapixels": transfers.MAX_UPLOAD_PIXELS // 10**6,
            "settings": {
                "entries": entries,
                "out": self._context.out and str(self._out),
                "maxBytes": guard.MAX_UPLOAD_BYTES,
            },
        }

    def _get_document(self, entry: Entry) -> Document:
        with self._document_lock:
            return self._load_document(entry)

    def _describe_entry(self, entry: Entry) -> dict[str, Any]:
        is_edited = self._library.read_history(entry).position > 0
        return {"key": entry.key, "name": entry.identity + entry.path.suffix, "isEdited": is_edited}

    def _upload_image(self, image: UploadFile) -> dict[str, Any]:
        return self._describe_entry(self._library.add_upload(image))

    def _close_image(self, key: str) -> None:
        self._library.remove_entry(self._library.get_entry(key))

    async def _send_thumbnail(self, request: Request, key: str) -> Response:
        def encode_thumbnail() -> bytes:
            raster = images.read_raster(self._library.get_entry(key).path)
            shape = images.limit_longest_side(raster.bands.shape, views.THUMBNAIL_SIZE)
            whole = views.crop_raster(raster, views.clip_box(None, raster.bands.shape))
            return images.encode_image(views.resize_raster(whole, shape), ".jpg")

        data = await self._thumbnail_queue.run_job(request, encode_thumbnail)
        return Response(data, media_type="image/jpeg", headers={"cache-control": "private, max-age=86400"})

    def _read_history(self, key: str) -> History:
        return self._library.read_history(self._library.get_entry(key))

    def _write_history(self, key: str, history: History) -> None:
        self._library.write_history(self._library.get_entry(key), history)

    async def _render_view(
        self,
        request: Request,
        key: str,
        edits: Annotated[list[Edit], Body()],
        box: Annotated[views.Box | None, Body()] = None,
        includes_original: Annotated[bool, Body(alias="includesOriginal")] = True,
        scale: Annotated[float, Body(ge=1e-6, le=1e6)] = 1,
    ) -> dict[str, Any]:
        entry, settings = self._library.get_entry(key), reduce_edits(edits)

        def render_view(check_fn: Callable[[], None]) -> dict[str, Any]:
            document = self._get_document(entry)
            return document.render_view(
                settings, box, includes_original=includes_original, scale=scale, check_fn=check_fn
            )

        return await (self._context.queue if box else self._overview_queue).run_cancellable_job(request, render_view)

    async def _save_image(
        self,
        request: Request,
        key: str,
        output_format: Annotated[Literal["png", "same"], Body(alias="format")] = "png",
        overwrite: Annotated[bool, Body()] = False,
    ) -> dict[str, Any]:
        entry, result_files = self._library.get_entry(key), ResultFiles(output_format, save_mask=True)
        paths = await self._context.queue.run_job(request, lambda: self._write_files(entry, result_files, overwrite))
        downloads = [] if self._context.out else list(map(self._context.downloads.register_file, paths))
        return {"names": [path.relative_to(self._out).as_posix() for path in paths], "downloads": downloads}

    def _write_files(self, entry: Entry, result_files: ResultFiles, overwrite: bool) -> list[Path]:
        """Writes the result of the stored edits, and its mask."""
        history, outputs = self._library.read_history(entry), Outputs(self._out, self._output_settings)
        result_files.add_entry(outputs, entry.identity, entry.path, read_header(entry.path))
        paths, input_files = outputs.get_paths(entry.identity), self._library.input_files
        for other in self._library.list_entries():
            if other != entry and (shared := set(paths).intersection(self._saved_paths.get(other.key, ()))):
                raise SiltError(
                    f"{entry.path}: its output {shared.pop().name} is that of {other.path} too. Rename one."
                )
        overwrite = overwrite or not self._context.out
        with outputs.lock_directory(arguments=self._arguments, input_files=input_files, overwrite=overwrite):
            output = self._get_document(entry).compute_result(reduce_edits(history.edits[: history.position]))
            outputs.write_results(entry.identity, result_files.create_rasters(output), [])
        self._saved_paths[entry.key] = paths
        return paths

    async def _create_archive(self, request: Request, keys: Annotated[list[str], Body(embed=True)]) -> dict[str, Any]:
        """Packs the files that were last saved for each of `keys`."""
        paths = [path for key in dict.fromkeys(keys) for path in self._saved_paths.get(key, ())]
        archive_path = self._context.temporary_directory / "shadows-removed.zip"
        path = await self._context.queue.run_job(request, lambda: transfers.pack_files(paths, self._out, archive_path))
        return {"downloads": [self._context.downloads.register_file(path)]}
