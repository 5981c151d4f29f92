"""The editor in Chromium. Its detector gives known probabilities, by gray level, and `relight` removes the shadows."""

import base64
import contextlib
import io
import threading
import time
import zipfile

import numpy as np
import pytest
import requests
from browser import (
    DESKTOP,
    PHONE,
    assert_layout,
    capture_colors,
    drag_fingers,
    drag_mouse,
    get_listed_names,
    get_zoom,
    locate_pixel,
    tab_to,
    wait_for_state,
)
from helpers import load_image, save_image
from PIL import Image
from playwright.sync_api import expect
from starlette.exceptions import HTTPException

import silt_jax
from silt_jax import images
from silt_jax.commands.models import Models
from silt_jax.removal.pipeline import Detection
from silt_jax.server.document import Document
from silt_jax.server.edits import BrushStroke, Strength, Threshold, reduce_edits
from silt_jax.server.launcher import Server

LIT = 160
# The centers (x, y) of three shadows, with probabilities 0.9, 0.6 and 0.
CERTAIN, LIKELY, MISSED = SHADOWS = (80, 60), (25, 30), (135, 80)
IMAGE = np.full((120, 160, 3), LIT, np.uint8)
for gray, (x, y) in enumerate(SHADOWS, start=80):
    IMAGE[y - 15 : y + 15, x - 15 : x + 15] = gray
PROBABILITIES = np.zeros(256, np.uint8)
PROBABILITIES[80:82] = 230, 153
MARKUP_NAME = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def models(run):
    def detect_shadows(rasters):
        for raster, context in rasters:
            models.detection_count += 1
            yield Detection(PROBABILITIES[raster.rgb[..., 0]], max(raster.bands.shape) // 2), context

    models = Models(detector=str(run), sampler="relight")
    models.get_remover().pipeline.detect_shadows, models.detection_count = detect_shadows, 0
    return models


@pytest.fixture
def start_editor(models, tmp_path, monkeypatch):
    monkeypatch.setenv("SILT_CACHE_DIR", str(tmp_path / "cache"))
    servers = []

    def start_server(*paths, out=None):
        servers.append(Server(paths, models=models, out=out, port=0))
        return servers[-1].url

    yield start_server
    for server in servers:
        server.stop()


def assert_shadow_levels(page, *expected):
    wait_for_state(page)
    np.testing.assert_allclose(capture_colors(page, *SHADOWS)[:, 0], expected, atol=4)


def test_mouse_edits_survive_a_reload_and_the_saved_mask_reproduces_them(
    start_editor, open_page, models, silt, tmp_path
):
    (exif := Image.Exif())[0x0110] = "A camera"
    image, out = save_image(tmp_path / "images/a.png", IMAGE, exif=exif), tmp_path / "out"
    detection_count, page = models.detection_count, open_page(start_editor(image, out=out), DESKTOP)
    wait_for_state(page)
    assert_layout(page, is_dark=False)
    red, _, blue = capture_colors(page, CERTAIN)[0]
    assert blue > red + 10  # The overlay.
    page.click("#overlay")
    assert_shadow_levels(page, LIT, LIT, 82)
    page.mouse.click(*locate_pixel(page, CERTAIN))
    assert_shadow_levels(page, 80, LIT, 82)
    page.click("#tool-add")
    drag_mouse(page, locate_pixel(page, (130, 55)), locate_pixel(page, (138, 80)))  # Half of it is on lit pixels.
    assert_shadow_levels(page, 80, LIT, LIT)
    page.fill("#threshold", "0.7")
    assert_shadow_levels(page, 80, 81, LIT)
    page.click("#undo")
    page.fill("#strength", "0.5")
    page.click("#undo")
    assert_shadow_levels(page, 80, LIT, LIT)
    page.reload()
    wait_for_state(page)
    page.click("#overlay")
    page.click("#redo")
    assert_shadow_levels(page, 80, 120, 121)
    assert page.input_value("#strength") == page.input_value("#threshold") == "0.5"
    assert models.detection_count == detection_count + 1

    page.click("#save")
    expect(page.locator(".toast")).to_contain_text("Saved a.png and a_mask.png")
    np.testing.assert_array_equal(load_image(out / "a_mask.png")[[70, 58], [125, 131]], [255, 0])  # It snapped.
    assert Image.open(out / "a.png").getexif()[0x0110] == "A camera"
    silt("remove", "--sampler=relight", "--strength=0.5", "--masks", out, "--out", tmp_path / "again", image)
    np.testing.assert_array_equal(load_image(tmp_path / "again/a.png"), load_image(out / "a.png"))

    # Another server has the edits, and asks before it replaces the result.
    page = open_page(start_editor(image, out=out), DESKTOP)
    wait_for_state(page)
    assert page.input_value("#strength") == "0.5"
    page.click("#save")
    page.click("#replace")
    expect(page.locator(".toast")).to_contain_text("Saved a.png")


def test_keyboard_alone_edits_compares_and_saves_a_directory(start_editor, open_page, tmp_path):
    for name in (MARKUP_NAME, "sub/b"):
        save_image(tmp_path / f"images/{name}.png", IMAGE)
    (tmp_path / "images/unreadable.png").write_text("text")
    page = open_page(start_editor(tmp_path / "images"), DESKTOP, "dark")
    wait_for_state(page)
    assert_layout(page, is_dark=True)
    assert get_listed_names(page) == [f"{MARKUP_NAME}.png", "sub/b.png", "unreadable.png"]
    page.keyboard.press("m")
    tab_to(page, "viewer")
    page.keyboard.press("Enter")  # The cursor starts at the center.
    assert_shadow_levels(page, 80, LIT, 82)
    page.keyboard.press("Enter")
    assert_shadow_levels(page, LIT, LIT, 82)
    page.keyboard.down("c")
    assert_shadow_levels(page, 80, 81, 82)
    page.keyboard.up("c")
    page.keyboard.press("s")
    tab_to(page, "divider")
    page.keyboard.press("ArrowLeft")
    assert_shadow_levels(page, LIT, 81, 82)
    for key in ("Shift+Tab", "e", "Enter", "ArrowRight", "ArrowRight", "Enter", "Escape", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    wait_for_state(page, "error")
    expect(page.locator("#error")).to_contain_text("unreadable.png: is not an image")
    with page.expect_download() as download:
        page.keyboard.press("Control+Shift+s")
    archive = zipfile.ZipFile(download.value.path())
    assert archive.namelist() == [f"{name}{end}.png" for name in (MARKUP_NAME, "sub/b") for end in ("", "_mask")]
    edited, unedited = (load_image(archive.open(f"{name}_mask.png")) > 127 for name in (MARKUP_NAME, "sub/b"))
    assert edited[60, [70, 80, 90]].tolist() == [True, False, False] and unedited[60, 70:91].all()
    expect(page.locator(".toast.error")).to_contain_text("unreadable.png")


def test_touch_opens_edits_and_zooms_on_a_phone(start_editor, open_page, tmp_path):
    page = open_page(start_editor(), PHONE, "dark")
    wait_for_state(page, "empty")
    with page.expect_file_chooser() as chooser:
        page.tap("#choose")
    chooser.value.set_files(save_image(tmp_path / "a.png", IMAGE))
    wait_for_state(page)
    assert_layout(page, is_dark=True)
    page.tap("#overlay")
    page.touchscreen.tap(*locate_pixel(page, LIKELY))
    page.tap("#tool-add")
    drag_fingers(page, (locate_pixel(page, (125, 70)), locate_pixel(page, (150, 100))))
    assert_shadow_levels(page, LIT, 81, LIT)
    zoom, (x, y) = get_zoom(page), locate_pixel(page, CERTAIN)
    drag_fingers(page, ((x - 20, y), (x - 60, y)), ((x + 20, y), (x + 60, y)))
    assert get_zoom(page) == pytest.approx(3 * zoom, rel=0.02)
    with page.expect_download(lambda download: download.suggested_filename == "a_mask.png") as download:
        page.tap("#save")
    mask = load_image(download.value.path())
    assert [mask[y, x] for x, y in SHADOWS] == [255, 0, 255] and mask[60, 100] == 0  # The pinch painted nothing.


def test_dropped_and_pasted_images_open_and_a_late_response_is_discarded(start_editor, open_page):
    page = open_page(start_editor(), PHONE)
    assert_layout(page, is_dark=False)
    page.keyboard.press("m")

    def send_file(event_type, data):
        page.evaluate(
            """([type, bytes]) => {
                const transfer = new DataTransfer();
                transfer.items.add(new File([new Uint8Array(bytes)], "image.png"));
                dispatchEvent(type === "drop" ? new DragEvent(type, { dataTransfer: transfer })
                                              : new ClipboardEvent(type, { clipboardData: transfer }));
            }""",
            [event_type, list(data)],
        )

    send_file("drop", b"text")
    expect(page.locator(".toast.error")).to_contain_text("image.png: is not an image")
    page.click(".toast.error")
    held_routes = []
    page.route("**/view", lambda route: held_routes.append(route), times=1)
    with page.expect_request("**/view"):
        send_file("drop", images.encode_image(IMAGE))
    wait_for_state(page, "loading")
    send_file("paste", images.encode_image(np.full_like(IMAGE, 200)))
    wait_for_state(page)
    held_routes.pop().continue_()
    assert get_listed_names(page) == ["image.png", "image-2.png"]
    expect(page.locator("#caption")).to_contain_text("No shadow was found")
    assert_shadow_levels(page, 200, 200, 200)

    page.keyboard.press("ArrowLeft")
    wait_for_state(page)
    page.route("**/view", lambda route: held_routes.append(route), times=1)
    with page.expect_request("**/view"):
        page.fill("#strength", "0")
    page.fill("#strength", "0.5")
    wait_for_state(page, "updating")
    held_routes.pop().continue_()
    assert_shadow_levels(page, 120, 120, 82)


def test_zoom_shows_single_pixels_of_the_full_size_result(start_editor, open_page, tmp_path):
    checkerboard = (200 + 40 * (np.indices((300, 1400)).sum(axis=0) % 2)).astype(np.uint8)  # The overview averages it.
    page = open_page(start_editor(save_image(tmp_path / "a.png", checkerboard)), DESKTOP)
    wait_for_state(page)
    page.mouse.move(300, 300)
    for _ in range(9):
        page.mouse.wheel(0, -300)
    expect(page.locator("#zoom-actual")).to_have_text("6400%")
    row = page.evaluate(
        """async () => {
            const readRow = () => document.getElementById("pixels").getContext("2d").getImageData(0, 300, 640, 1).data;
            for (let count = 0; count < 600 && !readRow().includes(240); count++) {
                await new Promise((resolve) => setTimeout(resolve, 50));
            }
            return [...readRow()].filter((_, index) => index % 4 === 0);
        }"""
    )
    assert row.count(200) == pytest.approx(320, abs=10) and row.count(240) == pytest.approx(320, abs=10)


def test_detail_refines_only_its_region_and_equals_the_saved_result(models, tmp_path, monkeypatch):
    pipeline, tile_counts = silt_jax.load_remover().pipeline, []
    pipeline.detect_shadows, pipeline._detector = (
        models.get_remover().pipeline.detect_shadows,
        models.get_detector(None),
    )

    def add_to_gain(_, tiles):  # It stands in for the local network, and shows how many levels refined a pixel.
        results = [(tile, arrays["estimate"] + np.float32(0.1)) for tile, arrays in tiles]
        tile_counts.append(len(results))
        return results

    monkeypatch.setattr(pipeline, "_map_tiles", add_to_gain)
    pixels = np.full((1001, 3001, 3), LIT, np.uint8)
    pixels[200:800, 200:2800] = 80
    document, settings = Document(save_image(tmp_path / "a.png", pixels), pipeline), reduce_edits([])
    view = document.render_view(settings, (150, 180, 400, 300), includes_original=False)
    detail_count = tile_counts[-1]
    # A larger box comes from a copy at half the size, and is extended to its pixels.
    assert document.render_view(settings, (1, 1, 2999, 999), includes_original=False)["box"] == [0, 0, 2999, 999]
    copy_count = tile_counts[-1]
    assert document.render_view(settings, None, includes_original=False)["isDraft"] and tile_counts[-1] == 0
    assert not document.render_view(settings, (0, 0, 3001, 1001), includes_original=False, scale=0.2)["isDraft"]
    assert 0 < tile_counts[-1] < copy_count / 2
    saved = document.compute_result(settings).raster.rgb
    detail = load_image(io.BytesIO(base64.b64decode(view["layers"]["image"].partition(",")[2])))
    np.testing.assert_array_equal(detail, saved[180:300, 150:400])
    assert detail_count <= 4 and copy_count < tile_counts[-1] / 2


def test_detail_stops_when_its_client_disconnects(start_editor, tmp_path, monkeypatch):
    has_stopped = threading.Event()

    def render_until_cancelled(*_, check_fn, **__):
        with contextlib.suppress(HTTPException):
            for _ in range(1000):
                check_fn()
                time.sleep(0.01)
            return {}
        has_stopped.set()
        return {}

    monkeypatch.setattr(Document, "render_view", render_until_cancelled)
    url = start_editor() + "api/editor/images"
    key = requests.post(url, files={"image": ("a.png", images.encode_image(IMAGE))}, timeout=60).json()["key"]
    with pytest.raises(requests.Timeout):
        requests.post(f"{url}/{key}/view", json={"edits": [], "box": [0, 0, 9, 9]}, timeout=2)
    assert has_stopped.wait(60)


def test_edit_processes_only_the_windows_that_it_changes(models, tmp_path, monkeypatch):
    image = np.full((200, 1000, 3), LIT, np.uint8)
    image[50:90, 50:90] = image[50:90, 900:940] = 80
    pipeline, calls = models.get_remover().pipeline, []
    process_batch = pipeline._process_batch
    monkeypatch.setattr(pipeline, "_process_batch", lambda *arguments: calls.append(1) or process_batch(*arguments))
    document = Document(save_image(tmp_path / "a.png", image), pipeline)

    def render_edits(*edits):
        calls.clear()
        view = document.render_view(reduce_edits(edits), None, includes_original=False)
        pixels = load_image(io.BytesIO(base64.b64decode(view["layers"]["image"].partition(",")[2])))
        np.testing.assert_array_equal(pixels, document.compute_result(reduce_edits(edits)).raster.rgb)
        return len(calls), pytest.approx(pixels[70, [70, 920], 0].tolist(), abs=3)

    assert render_edits() == (2, [LIT, LIT])
    assert render_edits(BrushStroke(type="erase", points=((940, 90),), radius=3)) == (1, [LIT, LIT])
    assert render_edits(Strength(type="strength", value=0.5)) == (0, [120, 120])
    assert render_edits(Threshold(type="threshold", value=0.95))[1] == [80, 80]


def test_saving_replaces_neither_an_input_nor_the_mask_of_another_image(start_editor, tmp_path):
    def save_upload(name):
        upload = requests.post(url, files={"image": (name, images.encode_image(IMAGE))})
        return requests.post(f"{url}/{upload.json()['key']}/save", json={"overwrite": True}).json()

    url = start_editor(save_image(tmp_path / "a_mask.png", IMAGE), out=tmp_path) + "api/editor/images"
    assert "which is among the inputs" in save_upload("a.png")["error"]
    url = start_editor() + "api/editor/images"
    assert save_upload("a.png")["names"] == ["a.png", "a_mask.png"]
    assert "its output a_mask.png is that of" in save_upload("a_mask.png")["error"]


def test_delayed_history_does_not_replace_a_later_one_and_other_paths_are_not_served(start_editor):
    url = start_editor()
    key = requests.post(f"{url}api/editor/images", files={"image": ("a.png", images.encode_image(IMAGE))}).json()["key"]
    for revision in (2, 1):
        history = {"edits": [{"type": "strength", "value": revision / 4}], "position": 1, "revision": revision}
        requests.put(f"{url}api/editor/images/{key}/history", json=history).raise_for_status()
    assert requests.get(f"{url}api/editor/images/{key}/history").json()["edits"][0]["value"] == 0.5
    for path in ("api/editor/images/other/thumbnail", "api/downloads/other", "static/server/web/%2e%2e/app.py"):
        assert requests.get(url + path).status_code == 404
