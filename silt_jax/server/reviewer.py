"""The review's routes. Each request reads the run again, which training and other reviewers may have changed."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic
from etils import epath
from fastapi import APIRouter, Body, Form, Query, Request, Response, UploadFile
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from silt_jax import images
from silt_jax.commands.export import Export
from silt_jax.data.decisions import Decision, MaskVersion
from silt_jax.errors import SiltError
from silt_jax.host import storage
from silt_jax.images import mask_decoding
from silt_jax.labels.export import WRITERS
from silt_jax.labels.label import scale_mask
from silt_jax.report import plots, previews
from silt_jax.report.review import Outcome, Review
from silt_jax.server import transfers, views
from silt_jax.server.context import Context
from silt_jax.server.edits import BrushStroke, MaskEditor, MaskLayers
from silt_jax.server.run_images import RunImages
from silt_jax.server.work_queue import WorkQueue

_RUN_FILES = ("run.json", "summary.json")
_STROKES = pydantic.TypeAdapter(list[BrushStroke])


class Reviewer:
    template_name = "live_review.html"

    def __init__(self, run_path: Path, context: Context) -> None:
        self._run_path, self._context = run_path.resolve(), context
        self._images = RunImages(self._run_path, self._open_review().read_summary()["format_version"])
        if context.out:
            storage.check_outside_inputs([context.out], [run_path], "--out")
        self._item_ids = {previews.hash_item_id(item_id): item_id for item_id in self._images.image_paths}
        self._view_queue, self._thumbnail_queue, self._decision_queue = WorkQueue(), WorkQueue(), WorkQueue()

        self.router = router = APIRouter(prefix="/api/review", include_in_schema=False)
        router.get("/state")(self._read_state)
        router.get("/curves.svg")(self._plot_curves)
        router.get("/images/{key}/view")(self._render_view)
        router.get("/images/{key}/thumbnail")(self._render_thumbnail)
        router.get("/images/{key}/mask")(self._send_mask)
        router.put("/images/{key}/decision")(self._save_decision)
        router.put("/images/{key}/correction")(self._save_correction)
        router.post("/export")(self._export_masks)

    def _open_review(self) -> Review:
        return Review(epath.Path(self._run_path))

    def _get_item_id(self, key: str) -> str:
        if (item_id := self._item_ids.get(key)) is None:
            raise HTTPException(404, "This image is not in the run. Reload the page.")
        return item_id

    def get_template_variables(self) -> dict[str, Any]:
        run_revision = self._get_revision(*_RUN_FILES)  # Before they are read, so that a change is not missed.
        review = self._open_review()
        variables = review.describe_run(review.read_summary(), self._images.image_paths, review.read_planned_rounds())
        return variables | {
            "decisions": review.store.decisions.to_json(),
            "curves": f"api/review/curves.svg?rounds={variables['run']['finishedRounds']}",
            "run_revision": run_revision,
            "formats": list(WRITERS),
            "out": self._context.out,
        }

    def _get_revision(self, *names: str) -> str:
        statuses = [path.stat() for name in names if (path := self._run_path / name).exists()]
        return "-".join(f"{status.st_ino}.{status.st_mtime_ns}" for status in statuses)

    def _read_state(self, since: str | None = None) -> dict[str, Any]:
        """Returns revisions of the run and of its decisions, and the decisions unless theirs is `since`."""
        revision = self._get_revision("labels/decisions.json")
        return {
            "runRevision": self._get_revision(*_RUN_FILES),
            "decisionsRevision": revision,
            "decisions": None if revision == since else self._open_review().store.decisions.to_json(),
        }

    async def _plot_curves(self, request: Request) -> Response:
        data = await self._context.queue.run_job(request, lambda: plots.plot_run(self._open_review().read_summary()))
        return Response(data, media_type="image/svg+xml")

    async def _render_view(
        self, request: Request, key: str, version: MaskVersion, box: Annotated[views.Box | None, Query()] = None
    ) -> dict[str, Any]:
        item_id = self._get_item_id(key)
        return await (self._context.queue if box else self._view_queue).run_job(
            request, lambda: self._images.render_view(item_id, version, box, views.MAX_SIZE)
        )

    async def _render_thumbnail(self, request: Request, key: str, version: MaskVersion) -> dict[str, Any]:
        item_id = self._get_item_id(key)
        return await self._thumbnail_queue.run_job(
            request, lambda: self._images.render_view(item_id, version, None, views.THUMBNAIL_SIZE)
        )

    def _send_mask(self, key: str, version: MaskVersion) -> Response:
        return Response(
            images.encode_image(self._images.read_mask(self._get_item_id(key), version)), media_type="image/png"
        )

    async def _save_decision(
        self, key: str, version: Annotated[MaskVersion | None, Body(embed=True)] = None
    ) -> dict[str, Any]:
        item_id = self._get_item_id(key)

        def apply_decision() -> dict[str, Any]:
            review = self._open_review()
            return _describe_outcome(review, item_id, review.apply_decisions({item_id: Decision(version)}))

        return await run_in_threadpool(apply_decision)

    async def _save_correction(
        self, request: Request, key: str, base: UploadFile, strokes: Annotated[str, Form()]
    ) -> dict[str, Any]:
        """Saves `base`, a mask from `_send_mask`, with the JSON array `strokes` applied. An undo sends none."""
        item_id = self._get_item_id(key)
        try:
            edits = _STROKES.validate_json(strokes)
        except pydantic.ValidationError as error:
            raise HTTPException(422, f"strokes: {error.errors()[0]['msg']}.") from None

        def apply_strokes() -> dict[str, Any]:
            shape = self._images.read_mask(item_id, 0).shape
            with transfers.open_request_directory(self._context.temporary_directory) as directory:
                path = transfers.store_upload(base, directory)
                mask = scale_mask(mask_decoding.read_saved_mask(path, path.read_bytes()), shape, path)
            editor = MaskEditor(images.convert_to_gray(self._images.read_image(item_id, shape).filled_rgb))
            review, mask = (
                self._open_review(),
                editor.apply_edits(MaskLayers(mask, np.zeros_like(mask)), edits).selected,
            )
            return _describe_outcome(review, item_id, review.save_correction(item_id, mask))

        return await self._decision_queue.run_job(request, apply_strokes)

    async def _export_masks(
        self,
        request: Request,
        format_name: Annotated[str, Body(alias="format")],
        overwrite: Annotated[bool, Body()] = False,
    ) -> dict[str, Any]:
        if format_name not in WRITERS:
            raise SiltError(f"format={format_name!r} is unknown. Choose from {', '.join(WRITERS)}.")
        return await self._context.queue.run_job(request, lambda: self._write_export(format_name, overwrite))

    def _write_export(self, format_name: str, overwrite: bool) -> dict[str, Any]:
        export = Export(self._run_path, format_name)
        if self._context.out:
            message = export.write_directory(self._context.out, overwrite=overwrite)
            return {"message": message, "errors": export.errors.messages, "downloads": []}
        storage.remove_directory(epath.Path(directory := self._context.temporary_directory / "export"))
        paths = []
        for name, data in export.generate_files():
            storage.write_bytes(directory / name, data)
            paths.append(directory / name)
        if not paths:
            export.errors.raise_errors()
        archive_path = self._context.temporary_directory / f"{self._run_path.name}-{format_name}.zip"
        url = self._context.downloads.register_file(transfers.pack_files(paths, directory, archive_path))
        return {"message": "Exported the masks.", "errors": export.errors.messages, "downloads": [url]}


def _describe_outcome(review: Review, item_id: str, outcome: Outcome) -> dict[str, Any]:
    decisions = review.store.decisions
    return {
        "decision": {
            "version": decisions.rounds.get(item_id),
            "time": decisions.times[item_id],
            "correction": decisions.corrections.get(item_id),
        },
        "editedPaths": list(map(str, outcome.edited_paths)),
    }
