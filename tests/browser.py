"""Drives the pages in Chromium, with a mouse, a finger or the keyboard."""

import io
import re
import shutil

import numpy as np
from PIL import Image
from playwright.sync_api import expect

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
DESKTOP = {"viewport": {"width": 1000, "height": 600}}
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}

expect.set_options(timeout=60_000)  # A request may wait for a compilation.


def wait_for_state(page, state="ready"):
    expect(page.locator("#stage")).to_have_attribute("data-state", state)


def wait_until_enabled(page, button_id):
    expect(page.locator(f"#{button_id}")).to_have_attribute("aria-disabled", "false")


def get_listed_names(page):
    return page.locator(".item .name").all_inner_texts()


def get_zoom(page):
    page.evaluate("new Promise(requestAnimationFrame)")
    return int(re.sub(r"\D", "", page.inner_text("#zoom-actual"))) / 100


def locate_pixel(page, point, shape=(120, 160)):
    """Returns the page coordinates of the image pixel `point` (x, y), while the image is fitted to the stage."""
    page.locator("#stage").scroll_into_view_if_needed()
    box = page.locator("#stage").bounding_box()
    size, image_size = np.array([box["width"], box["height"]]), np.array(shape[::-1])
    offset = ((size - 24) / image_size).min() * (np.add(point, 0.5) - image_size / 2)
    return tuple((np.array([box["x"], box["y"]]) + size / 2 + offset).tolist())


def capture_colors(page, *points):
    """Returns the colors on screen at the image pixels `points`."""
    positions = [locate_pixel(page, point) for point in points]
    page.evaluate("new Promise(requestAnimationFrame)")
    screenshot = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)
    return np.array([screenshot[int(y), int(x)] for x, y in positions])


def drag_mouse(page, start, stop):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*stop, steps=3)
    page.mouse.up()


def drag_fingers(page, *paths):
    """Moves one finger along each of `paths`, which are (start, stop) pairs."""
    session = page.context.new_cdp_session(page)
    for event_type, fraction in (("touchStart", 0), ("touchMove", 0.5), ("touchMove", 1)):
        points = [np.add(start, fraction * np.subtract(stop, start)).tolist() for start, stop in paths]
        touches = [{"id": index, "x": x, "y": y} for index, (x, y) in enumerate(points)]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touches})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def tab_to(page, element_id):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == element_id:
            return
    raise AssertionError(f"Tab does not reach #{element_id}.")


def assert_layout(page, *, is_dark):
    """Asserts that nothing overflows the viewport's width, and that the page follows the color scheme."""
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.findall(r"\d+", background)[0]) < 128) == is_dark
