"""Measures `silt serve`: python benchmarks/serve.py [preview] [memory] [review]

preview  The time from an edit of a 12-megapixel image to its preview in Chromium, and the server's CPU time for it.
memory   The server's resident memory over 500 requests to the HTTP API, from four concurrent clients.
review   The time that a review of 4,000 images takes to open and to respond, in Chromium.

It needs the `test` extra, and Chromium on PATH.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import requests
from common import LARGE_SHAPE, SMALL_SHAPE, write_dataset
from etils import epath
from playwright.sync_api import Page, sync_playwright

from silt_jax.host import storage
from silt_jax.host.progress import format_table
from silt_jax.labels.lists import format_list_line
from silt_jax.report import changes

_REPEATS = 5
_READY = "#stage[data-state=ready]"


@contextlib.contextmanager
def open_server(*arguments: object) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "silt_jax", "serve", "--no-browser", "--port=0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1], psutil.Process(process.pid)
        finally:
            process.terminate()


@contextlib.contextmanager
def open_page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(300_000)
        yield page


def measure_action(page: Page, server: psutil.Process, action_fn: Callable[[], object]) -> tuple[float, float]:
    """Returns the milliseconds from `action_fn` to the frame that shows its result, and the server's CPU time."""
    start, cpu_start = time.perf_counter(), sum(server.cpu_times()[:2])
    action_fn()
    page.evaluate(
        """async (selector) => {
            do await new Promise(requestAnimationFrame); while (!document.querySelector(selector));
            await new Promise(requestAnimationFrame);
        }""",
        _READY,
    )
    return 1000 * (time.perf_counter() - start), 1000 * (sum(server.cpu_times()[:2]) - cpu_start)


def print_timings(timings: dict[str, list[tuple[float, float]]]) -> None:
    rows = []
    for name, samples in timings.items():
        durations, cpu_times = zip(*samples, strict=True)
        rows.append([name, *map(round, (statistics.median(durations), max(durations), statistics.median(cpu_times)))])
    print(format_table(["Action", "Median, ms", "Slowest, ms", "Server's CPU, ms"], rows), end="\n\n", flush=True)


def measure_preview(directory: Path, options: argparse.Namespace) -> None:
    write_dataset(directory, 1, LARGE_SHAPE)
    with open_server(options.image or directory / "images") as (url, server), open_page() as page:
        timings = {"Open, with loading the models": [measure_action(page, server, lambda: page.goto(url))]}

        def record_action(name: str, action_fn: Callable[[], object]) -> None:
            timings.setdefault(name, []).append(measure_action(page, server, action_fn))

        for index in range(_REPEATS):
            x, y = 250 + 110 * index, 200 + 70 * index
            for name, key in {"Brush, with snapping": "b", "Erase": "e"}.items():
                page.keyboard.press(key)
                page.mouse.move(x, y)
                page.mouse.down()
                page.mouse.move(x + (80 if key == "b" else 30), y + 40, steps=4)
                record_action(name, page.mouse.up)
            page.keyboard.press("v")
            record_action("Click", lambda x=x, y=y: page.mouse.click(x + 80, y + 40))
            record_action("Undo", lambda: page.keyboard.press("Control+z"))
            for name in ("threshold", "strength"):
                page.focus(f"#{name}")
                record_action(name.capitalize(), lambda: page.keyboard.press("ArrowLeft"))

        def zoom_to_pixels() -> None:
            with page.expect_response(lambda response: '"box":[' in (response.request.post_data or "")):
                page.keyboard.press("1")

        record_action("Zoom to 100% after an edit, until the full-size result", zoom_to_pixels)
        print_timings(timings)


def measure_memory(directory: Path, options: argparse.Namespace) -> None:
    write_dataset(directory, 8, SMALL_SHAPE)
    with open_server() as (url, server), ThreadPoolExecutor(4) as pool:

        def send_request(index: int) -> None:
            """Cycles through detection, removal, removal with a mask, and a file that is not an image."""
            kind, name = index % 4, index // 4 % 8
            files = {"image": ("a.jpg", b"text" if kind == 3 else (directory / f"images/{name}.jpg").read_bytes())}
            files |= {"mask": ("a.png", (directory / f"masks/{name}.png").read_bytes())} if kind == 2 else {}
            fields = {"threshold": 0.3 + index / 2000} if kind < 2 else {}
            response = requests.post(f"{url}api/{'remove' if kind else 'detect'}", fields, files=files, timeout=600)
            assert response.status_code == (400 if kind == 3 else 200), response.text

        rows, step = [], options.requests // 5
        for stop in range(step, options.requests + 1, step):
            list(pool.map(send_request, range(stop - step, stop)))
            rows.append([stop, server.memory_info().rss >> 20, server.num_fds(), server.num_threads()])
        print(format_table(["Requests", "Resident memory, MiB", "Open files", "Threads"], rows), end="\n\n", flush=True)


def write_run(run: Path, data_directory: Path, count: int) -> None:
    """Writes the files that a review reads, for one round. Each tuned mask is another image's original."""
    write_dataset(data_directory, count, SMALL_SHAPE)
    for name, offset in {"round_0": 0, "round_1": 1, "final": 1}.items():
        (run / "labels" / name).mkdir(parents=True)
        for index in range(count):
            (run / f"labels/{name}/{index}.png").hardlink_to(data_directory / f"masks/{(index + offset) % count}.png")
    lines = (
        format_list_line(str(data_directory / f"images/{index}.jpg"), f"final/{index}.png") for index in range(count)
    )
    storage.write_text(run / "labels/train.txt", "".join(lines))
    metrics = dict.fromkeys(("shadow", "added", "removed", "changed", "doubt", "edge_contrast"), 1.0)
    rows = [metrics | {"id": str(index), "added": index * 37 % 1000 / 100} for index in range(count)]
    changes.write_round(epath.Path(run / "labels/changes.csv"), 1, rows)
    summary = {"chosen_round": 1, "rounds": [{"round": 1, "tuning": metrics}]}
    storage.write_json(run / "summary.json", {"format_version": 3, **summary})
    storage.write_json(run / "run.json", {"format_version": 3, "config": {"rounds": 1}})
    decided = dict.fromkeys(map(str, range(0, count, 2)), 1)
    storage.write_json(run / "labels/decisions.json", {"format_version": 2, "rounds": decided, "times": decided})


def measure_review(directory: Path, options: argparse.Namespace) -> None:
    write_run(directory / "run", directory / "data", options.images)
    with open_server(directory / "run") as (url, server), open_page() as page:
        timings = {"Open": [measure_action(page, server, lambda: page.goto(url))]}

        def accept_image() -> None:
            with page.expect_response("**/view?*"):  # That of the next image.
                page.keyboard.press("a")

        for index in range(_REPEATS):
            actions = {
                "Accept, and show the next": accept_image,
                "Next image": lambda: page.keyboard.press("ArrowRight"),
                "Scroll the list": lambda: page.evaluate("document.getElementById('list').scrollTop += 40000"),
                "Search": lambda index=index: page.fill("#search", f"{index}.jpg"),
                "Clear the search": lambda: (page.fill("#search", ""), page.keyboard.press("Enter")),
                "Sort": lambda index=index: page.select_option("#order", ("name", "doubt")[index % 2]),
            }
            for name, action_fn in actions.items():
                page.wait_for_selector("#reject[aria-disabled=false]")
                timings.setdefault(name, []).append(measure_action(page, server, action_fn))
        print_timings(timings)


def main() -> None:
    benchmarks = {"preview": measure_preview, "memory": measure_memory, "review": measure_review}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(benchmarks), metavar="NAME")
    parser.add_argument("--image", type=Path, help="for preview (default: a generated scene)")
    parser.add_argument("--requests", type=int, default=500, help="for memory")
    parser.add_argument("--images", type=int, default=4000, help="for review")
    options = parser.parse_args()
    os.environ.pop("SILT_TOKEN", None)
    for name in options.names:
        with tempfile.TemporaryDirectory() as directory:
            benchmarks[name](Path(directory), options)


if __name__ == "__main__":
    main()
