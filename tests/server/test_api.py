"""The HTTP API and the guards, on servers that these tests start on loopback."""

import http.client
import io
import json
import logging
import signal
import struct
import threading
import time
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from helpers import load_image, save_image

import silt_jax
from silt_jax import SiltError, images, scenes
from silt_jax.commands.models import Models
from silt_jax.server import guard
from silt_jax.server.launcher import Server

SCENE = scenes.generate(1003)
IMAGE = images.encode_image(SCENE.photo)


@pytest.fixture(scope="module")
def server(run):
    with silt_jax.start_server(detector=run, sampler="relight") as server:
        yield server


def post_files(server, route, fields=None, name="a.png", headers=None, **files):
    uploads = {field: (name, data) for field, data in ({"image": IMAGE} | files).items()}
    return requests.post(f"{server.url}api/{route}", fields, files=uploads, headers=headers)


def test_responses_are_the_bytes_that_the_commands_write(server, run, silt, tmp_path):
    image = save_image(tmp_path / "images/a.png", SCENE.photo)
    silt("detect", "--model", run, "--threshold=0.4", "--out", tmp_path / "masks", image)
    response = post_files(server, "detect", {"threshold": 0.4}, image=image.read_bytes())
    assert (
        response.headers["content-type"] == "image/png" and response.content == (tmp_path / "masks/a.png").read_bytes()
    )

    flags = "--sampler=relight", "--strength=0.5", "--box=0,0,159,119", "--save-mask"
    silt("remove", "--detector", run, *flags, "--out", tmp_path / "out", image)
    fields = {"sampler": "relight", "strength": 0.5, "box": "0,0,159,119", "save_mask": True}
    archive = zipfile.ZipFile(io.BytesIO(post_files(server, "remove", fields, image=image.read_bytes()).content))
    assert {name: archive.read(name) for name in archive.namelist()} == {
        path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()
    }
    result = load_image(
        io.BytesIO(post_files(server, "remove", {"strength": 0.5}, mask=archive.read("a_mask.png")).content)
    )
    assert np.array_equal(result, load_image(tmp_path / "out/a.png")) and (result != SCENE.photo).any()


@pytest.mark.parametrize(
    ("fields", "files", "status", "cause"),
    [
        ({}, {"image": b"text"}, 400, "a.png: is not an image"),
        ({}, {"mask": images.encode_image(SCENE.mask.T)}, 400, "a.png: is 120x160 but its image is 160x120"),
        ({"strength": 2}, {}, 400, "strength must be from 0 to 1"),
        ({"at": "x"}, {}, 422, "at.0: "),
        ({"model": "other"}, {}, 422, "model: Extra inputs"),
    ],
)
def test_errors_are_json_with_the_cause(fields, files, status, cause, server):
    response = post_files(server, "remove", fields, **files)
    assert response.status_code == status and response.json()["error"].startswith(cause)


def test_schema_lists_the_commands_options(server):
    schema = requests.get(f"{server.url}openapi.json").json()
    assert list(schema["paths"]) == ["/api/detect", "/api/remove"]
    assert list(schema["paths"]["/api/remove"]["post"]["requestBody"]["content"]) == ["multipart/form-data"]
    assert {"image", "mask", "threshold", "at", "steps"} <= schema["components"]["schemas"]["RemoveForm"][
        "properties"
    ].keys()


def test_file_name_stays_text_in_the_header(server):
    response = post_files(server, "detect", name="../é; x=<b>.png")
    expected = "attachment; filename=\"__ x__b_.png\"; filename*=UTF-8''%C3%A9%3B%20x%3D%3Cb%3E.png"
    assert response.headers["content-disposition"] == expected


@pytest.mark.parametrize(
    "headers",
    [{"Host": "other.test"}, {"Origin": "http://other.test"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}],
)
def test_foreign_host_or_origin_is_refused(headers, server):
    assert post_files(server, "detect", headers=headers).status_code == 403
    assert requests.get(server.url, headers=headers).status_code == 403


def test_uploads_past_the_limits_are_refused_before_decoding(server, monkeypatch):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    headers = {"Content-Type": "multipart/form-data; boundary=b", "Content-Length": str(guard.MAX_UPLOAD_BYTES + 1)}
    connection.request("POST", "/api/detect", headers=headers)  # The body is never sent.
    response = connection.getresponse()
    assert response.status == 413 and "200 MiB" in json.load(response)["error"]
    connection.close()

    header = b"IHDR" + struct.pack(">II", 12_000, 11_000) + IMAGE[24:29]  # Decoding would fail with another error.
    response = post_files(server, "remove", image=IMAGE[:12] + header + zlib.crc32(header).to_bytes(4) + IMAGE[33:])
    assert response.status_code == 413 and "a.png: is over the limit of 120 megapixels" in response.json()["error"]

    monkeypatch.setattr(guard, "MAX_UPLOAD_BYTES", 1000)
    request = requests.Request("POST", f"{server.url}api/detect", files={"image": IMAGE}).prepare()
    chunked = requests.post(
        request.url, iter([request.body]), headers={"Content-Type": request.headers["Content-Type"]}
    )
    assert chunked.status_code == 413


def test_concurrent_requests_run_one_at_a_time(server, monkeypatch):
    lock = threading.Lock()

    def copy_input(input_paths, *, out, **_):
        assert lock.acquire(blocking=False)
        time.sleep(0.02)
        save_image(out / input_paths[0].name, load_image(input_paths[0]))
        lock.release()

    monkeypatch.setattr("silt_jax.server.api.detect_files", copy_input)
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(lambda index: post_files(server, "detect", name=f"{index}.png"), range(6)))
    assert [response.headers.get("content-disposition", "")[-5:] for response in responses] == [
        f"{n}.png" for n in range(6)
    ]


@pytest.mark.parametrize(
    ("options", "host"), [({"host": "0.0.0.0"}, "localhost"), ({"allowed_hosts": ["proxy.test"]}, "proxy.test")]
)
def test_access_beyond_loopback_needs_the_token(options, host, run):
    with Server([run], models=Models(), out=None, port=0, **options) as server:
        url, token = f"http://127.0.0.1:{server.port}/", server.url.split("?token=")[1]
        assert requests.get(url).status_code == requests.get(f"{url}?token=wrong").status_code == 401
        assert requests.get(url, headers={"Authorization": f"Bearer {token}", "Host": host}).ok
        with requests.Session() as session:
            assert session.get(f"{url}?token={token}").url == url and session.get(f"{url}api/review/state").ok


def test_invalid_arguments_are_refused_at_startup(server, run, tmp_path):
    image = save_image(tmp_path / "a.png", SCENE.photo)
    with pytest.raises(SiltError, match="is in the input directory"):
        silt_jax.start_server(tmp_path, out=tmp_path / "out")
    with pytest.raises(SiltError, match="is a run, which is reviewed alone"):
        silt_jax.start_server(run, image)
    with pytest.raises(SiltError, match="Pass another --host or --port"):
        silt_jax.start_server(run, port=server.port)


def test_command_opens_the_browser_on_loopback_and_cleans_up_when_it_is_terminated(run, silt, tmp_path, monkeypatch):
    handlers, responses = {}, []

    def open_browser(url):
        responses.append(requests.get(url))
        assert any(tmp_path.iterdir())
        handlers[signal.SIGTERM](signal.SIGTERM, None)

    monkeypatch.setattr("webbrowser.open", open_browser)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    # The command's settings must not outlast it in this process.
    monkeypatch.setattr("signal.signal", handlers.__setitem__)
    monkeypatch.setattr(logging.getLogger("silt_jax"), "setLevel", lambda _: None)
    assert "Serving at http://127.0.0.1:" in silt("serve", run, "--port=0") and not any(tmp_path.iterdir())
    (response,) = responses
    assert "This run has finished" in response.text
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
