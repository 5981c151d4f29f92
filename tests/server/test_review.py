"""The review in Chromium: the server's page, and `report.html`, which shares its code."""

import contextlib
import io
import json
import shlex
import shutil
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
    wait_until_enabled,
)
from helpers import ROOT, load_image, read_summary, save_image
from playwright.sync_api import expect
from pycocotools.coco import COCO

import silt_jax
from silt_jax.host import storage
from silt_jax.report import previews


@pytest.fixture
def run_path(run, tmp_path):
    assert read_summary(run)["tuned_round"] == read_summary(run)["labels_round"] == 2
    return shutil.copytree(run, tmp_path / "a run #1")


@pytest.fixture
def start_review():
    with contextlib.ExitStack() as stack:
        yield lambda path, **options: stack.enter_context(silt_jax.start_server(path, **options)).url


def read_decisions(run_path):
    return storage.read_json(run_path / "labels/decisions.json")["rounds"]


def assert_final_mask(run_path, name, directory):
    final, expected = (load_image(run_path / f"labels/{each}/{name}.png") for each in ("final", directory))
    np.testing.assert_array_equal(final, expected)


def press_when_enabled(page, button_id, key):
    wait_until_enabled(page, button_id)
    page.keyboard.press(key)


def test_only_a_tuned_mask_that_was_on_screen_is_decided(run_path, start_review, open_page):
    page = open_page(start_review(run_path), DESKTOP)
    assert_layout(page, is_dark=False)
    page.select_option("#order", "name")
    wait_until_enabled(page, "accept")
    page.click("#show-original")
    page.click("#accept", force=True)
    page.keyboard.press("a")
    page.click("#show-tuned")
    page.evaluate("for (const id of ['next', 'reject']) document.getElementById(id).click()")  # Before it is displayed.
    wait_until_enabled(page, "accept")
    expect(page.locator("#count")).to_contain_text("0 decided")

    def finish_decision(expected_name):
        expect(page.locator("#image-name")).to_have_text(expected_name)
        wait_until_enabled(page, "accept")

    page.hover("#accept")
    for click_count in (1, 2):  # A slow double click, whose second half arrives when the next image can be decided.
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        finish_decision("scene_002.png")
    for _ in range(2):  # The second is the repetition of a held key.
        page.keyboard.down("r")
        finish_decision("scene_003.png")
    page.keyboard.up("r")
    expect(page.locator("#count")).to_contain_text("2 decided")
    assert read_decisions(run_path) == {"scene_001": 2, "scene_002": 0}
    assert_final_mask(run_path, "scene_002", "round_0")

    page.select_option("#state", "rejected")
    assert get_listed_names(page) == ["scene_002.png"]
    page.click("#undecide")
    wait_for_state(page, "empty")
    assert get_listed_names(page) == [] and read_decisions(run_path) == {"scene_001": 2}
    assert_final_mask(run_path, "scene_002", "round_2")
    page.click("#undo")
    expect(page.locator("#decision")).to_have_text("Rejected")

    page.click("#tool-erase")
    wait_for_state(page)
    x, y = np.argwhere(load_image(run_path / "labels/round_2/scene_002.png"))[200, ::-1]
    drag_mouse(page, locate_pixel(page, (x, y)), locate_pixel(page, (x + 5, y)))
    expect(page.locator("#decision")).to_have_text("Corrected")
    changed = load_image(run_path / "labels/final/scene_002.png") != load_image(
        run_path / "labels/round_2/scene_002.png"
    )
    assert changed[y, x] and np.abs(np.argwhere(changed) - (y, x)).max() < 15


def test_keyboard_decisions_and_rounds_appear_in_another_browser(run_path, start_review, open_page):
    record, url = storage.read_json(run_path / "run.json"), start_review(run_path)
    storage.write_json(run_path / "run.json", record | {"config": record["config"] | {"rounds": 3}})
    page, other_page = open_page(url, DESKTOP, "dark"), open_page(url, PHONE)
    assert_layout(page, is_dark=True)
    assert_layout(other_page, is_dark=False)
    expect(other_page.locator("#run-status")).to_have_text("2 of 3 rounds")
    name = page.inner_text("#image-name").removesuffix(".png")
    with storage.lock_directory(run_path):  # A run that is training holds this lock.
        page.keyboard.press("n")
        press_when_enabled(page, "accept", "a")
        expect(page.locator("#count")).to_contain_text("1 decided")
    assert_final_mask(run_path, name, "round_1")
    storage.write_json(run_path / "run.json", record)
    expect(other_page.locator("#decision")).to_have_text("Accepted round 1")
    expect(other_page.locator("#caption")).to_contain_text("Round 1")
    expect(other_page.locator("#verdict")).to_contain_text("This run has finished")

    name = page.inner_text("#image-name").removesuffix(".png")
    wait_for_state(page)
    tab_to(page, "viewer")
    is_shadow = load_image(run_path / f"labels/final/{name}.png")[60, 80] > 0
    for key in ("e" if is_shadow else "b", "g", "Enter", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#decision")).to_have_text("Corrected")
    assert (load_image(run_path / f"labels/final/{name}.png")[60, 80] > 0) != is_shadow
    press_when_enabled(page, "undo", "Control+z")
    expect(page.locator("#decision")).to_have_text("Undecided")
    assert_final_mask(run_path, name, "round_2")


def test_touch_corrects_a_mask_and_exports_it(run_path, start_review, open_page):
    page = open_page(start_review(run_path), PHONE, "dark")
    wait_until_enabled(page, "reject")
    assert_layout(page, is_dark=True)
    page.tap("#reject")
    expect(page.locator("#count")).to_contain_text("1 decided")
    page.tap("#tool-add")
    page.tap("#snap")
    wait_for_state(page)
    name = page.inner_text("#image-name")
    for row in (10, 110):
        drag_fingers(page, (locate_pixel(page, (10, row)), locate_pixel(page, (150, row))))
    wait_until_enabled(page, "undo")
    page.tap("#export")
    assert page.locator("[name=format]").count() == 4
    page.tap("[value=coco]")
    with page.expect_download() as download:
        page.tap("#start-export")
    coco = COCO(download.value.path())
    (image_id,) = (key for key, image in coco.imgs.items() if image["file_name"] == name)
    exported = np.any([coco.annToMask(annotation) for annotation in coco.imgToAnns[image_id]], axis=0)
    assert exported[[10, 110], 10:150].all()
    np.testing.assert_array_equal(exported, load_image(run_path / "labels/corrected" / name) > 0)


def test_long_list_renders_only_its_visible_items(run_path, start_review, open_page):
    with (run_path / "labels/train.txt").open("a") as file:
        file.writelines(f"<b>{index}.JPG final/<b>{index}.png\n" for index in range(4000))
    page = open_page(start_review(run_path), DESKTOP)
    expect(page.locator("#count")).to_contain_text("4012 of 4012")
    page.evaluate("document.getElementById('list').scrollTop = 1e6")
    expect(page.locator(".item .name").last).to_have_text("<b>3999.JPG")
    assert page.locator(".item").count() < 20
    page.fill("#search", "<b>777.jpg")
    assert get_listed_names(page) == ["<b>777.JPG"]
    wait_for_state(page, "error")
    expect(page.locator("#error")).to_contain_text("<b>777.png: does not exist")


def test_offline_decisions_are_applied_shown_everywhere_and_never_reversed(run_path, open_page, silt, tmp_path):
    url = (run_path / "report.html").as_uri()

    def open_image(page, name):
        page.fill("#search", name)
        page.keyboard.press("Enter")
        assert get_listed_names(page) == [name]

    def export_decisions(page):
        """Returns the arguments of the command that the page shows."""
        with page.expect_download() as download:
            page.keyboard.press("x")
        download.value.save_as(tmp_path / download.value.suggested_filename)
        _, command, run_argument, file_name = shlex.split(page.inner_text("#review-command"))
        page.keyboard.press("Escape")
        return command, run_argument, tmp_path / file_name

    page, stale_page = open_page(url, DESKTOP), open_page(url, DESKTOP, "dark")
    assert "This run has finished" in page.inner_text("#verdict") and "Tuning helped" in page.inner_text("#verdict")
    open_image(stale_page, "scene_010.png")
    press_when_enabled(stale_page, "reject", "r")
    stale_arguments = export_decisions(stale_page)
    open_image(page, "scene_010.png")
    page.keyboard.press("n")
    press_when_enabled(page, "accept", "a")
    silt(*(first_arguments := export_decisions(page)))
    assert "Skipped 1" in silt(*stale_arguments)
    assert_final_mask(run_path, "scene_010", "round_1")

    stale_page.reload()
    open_image(stale_page, "scene_010.png")
    assert stale_page.inner_text("#decision") == "Accepted round 1" and stale_page.input_value("#version") == "Round 1"
    press_when_enabled(page, "undecide", "u")
    page.reload()
    assert "Withdrew 1" in silt(*(second_arguments := export_decisions(page))) and second_arguments != first_arguments
    assert read_decisions(run_path) == {}
    assert_final_mask(run_path, "scene_010", "round_2")


def test_offline_page_shows_a_thin_removed_margin_and_zooms_on_a_phone(run_path, open_page):
    original, tuned = np.zeros((2, 120, 160), np.uint8)
    original[30:90, 39:80] = tuned[30:90, 40:120] = 255
    save_image(run_path / previews.get_image_name("scene_000"), np.zeros((120, 160, 3), np.uint8))
    save_image(run_path / previews.get_masks_name("scene_000", 2), previews.stack_masks(original, tuned, (120, 160)))
    page = open_page((run_path / "report.html").as_uri(), PHONE)
    page.select_option("#order", "name")
    page.fill("#opacity", "1")
    wait_for_state(page)
    assert_layout(page, is_dark=False)
    points = (39, 60), (60, 60), (100, 60)
    np.testing.assert_allclose(capture_colors(page, *points), [(230, 159, 0), (0, 0, 0), (86, 180, 233)], atol=8)
    for button, expected in {"#show-original": [True, False], "#show-tuned": [True, True]}.items():
        page.tap(button)
        assert capture_colors(page, *points[1:]).any(axis=1).tolist() == expected
    zoom = get_zoom(page)
    page.tap("#zoom-in")
    assert get_zoom(page) == pytest.approx(1.5 * zoom, rel=0.02)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_run_is_reviewed_and_exported(version, start_review, tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / f"tests/stored/format_{version}.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    url, run_path = start_review("detection"), tmp_path / "detection"
    assert ("This run has finished" in requests.get(url).text) == (version != 2)
    image_urls = [f"{url}api/review/images/{previews.hash_item_id(name)}" for name in "02"]
    assert requests.get(f"{image_urls[0]}/view?version=1").json()["width"] == load_image("images/0.png").shape[1]
    for image_url, round_number in zip(image_urls, (0, 1), strict=True):
        requests.put(f"{image_url}/decision", json={"version": round_number}).raise_for_status()
    # The run of format 3 has a decision in version 1 of decisions.json.
    assert read_decisions(run_path) == {"0": 0, "2": 1} | ({"1": 0} if version == 3 else {})
    assert version < 3 or f'"rounds": {json.dumps(read_decisions(run_path))}' in (run_path / "report.html").read_text()
    (download,) = requests.post(f"{url}api/review/export", json={"format": "same"}).json()["downloads"]
    archive = zipfile.ZipFile(io.BytesIO(requests.get(url + download).content))
    for name, expected in {"0.png": "masks/0.png", "2.png": "detection/labels/round_1/2.png"}.items():
        np.testing.assert_array_equal(load_image(archive.open(name)), load_image(expected))


def test_export_to_a_directory_replaces_a_file_only_when_confirmed(run_path, start_review, tmp_path):
    url = start_review(run_path, out=tmp_path / "out") + "api/review/export"
    storage.write_text(path := tmp_path / "out/scene_000.json", "{}")
    assert requests.post(url, json={"format": "labelme"}).status_code == 409 and path.read_text() == "{}"
    assert (
        requests.post(url, json={"format": "labelme", "overwrite": True}).ok and json.loads(path.read_text())["shapes"]
    )
