import ast
import contextlib
import io
import logging
import subprocess
import sys
import time
from pathlib import Path

import pytest

import silt_jax
from silt_jax.host import progress
from silt_jax.images.pairing import report_unused

IMPORT = "from silt_jax.host import progress"
SILENCE = "logging.getLogger('silt_jax').setLevel(logging.WARNING)"
LOG_EACH_KIND = """
progress.log_message("100% of %s")
progress.log_notice("notice")
progress.log_warning("warning")
logging.getLogger("silt_jax.models.attention").warning("from a %s", "child")
"""


@pytest.fixture
def logger():
    logger = logging.getLogger("silt_jax")
    yield logger
    logger.setLevel(logging.INFO)


@pytest.fixture
def terminal(monkeypatch):
    stream = io.StringIO()
    monkeypatch.setattr(stream, "isatty", lambda: True)
    return stream


def run_program(*statements):
    program = "\n".join(["import logging", *statements, LOG_EACH_KIND])
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    return process.stdout, process.stderr


@pytest.mark.parametrize("root_setup", ["", "logging.basicConfig()", "logging.basicConfig(level=logging.INFO)"])
def test_each_record_is_written_once_to_its_stream(root_setup):
    assert run_program(root_setup, IMPORT) == ("100% of %s\n", "notice\nwarning\nfrom a child\n")


@pytest.mark.parametrize("statements", [(SILENCE, IMPORT), (IMPORT, SILENCE)], ids=["before_import", "after_import"])
def test_warning_level_leaves_only_warnings(statements):
    assert run_program(*statements) == ("", "warning\nfrom a child\n")


def test_stdout_is_looked_up_for_each_message():
    for message in ("first", "second"):
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            progress.log_message(message)
        assert stream.getvalue() == f"{message}\n"


def test_unused_files_are_logged_at_warning_level(logger, capsys):
    for level, expected in {logging.WARNING: "Not using a.json: it is empty.\n", logging.ERROR: ""}.items():
        logger.setLevel(level)
        report_unused(["a.json"], "it is empty")
        assert capsys.readouterr() == ("", expected)


def test_message_clears_and_redraws_the_progress_bar(terminal):
    with (
        contextlib.redirect_stdout(terminal),
        contextlib.redirect_stderr(terminal),
        progress.create_progress_bar(None, "Reading", total=2),
    ):
        progress.log_message("message")
    before, after = terminal.getvalue().split("\rmessage\n")
    assert "Reading" in before and "Reading" in after


def test_warning_level_hides_the_progress_bar(logger, terminal):
    logger.setLevel(logging.WARNING)
    with contextlib.redirect_stderr(terminal):
        assert list(progress.create_progress_bar(range(3), "Reading", total=3)) == [0, 1, 2]
        with progress.create_progress_bar(None, "Training", total=3, done=1) as bar:
            bar.set_postfix(loss=0.5)
            bar.update()
    assert terminal.getvalue() == ""


def test_progress_without_a_terminal_is_one_line_per_interval(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    assert list(progress.create_progress_bar(range(1000), "Quick", total=1000)) == list(range(1000))
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "LOG_INTERVAL", 0.01)
    for _ in progress.create_progress_bar(range(2), "Slow", total=2):
        time.sleep(0.02)
    log = capsys.readouterr().err
    assert log.startswith("Slow: 1 of 2") and "\r" not in log


def test_only_the_cli_calls_print():
    root = Path(silt_jax.__file__).parent
    # `rglob` alone would skip the packages that are symbolic links.
    library_paths = {*root.rglob("*.py"), *root.glob("*/*.py")} - set(root.glob("cli/*.py"))
    assert not [
        f"{path}:{node.lineno}"
        for path in library_paths
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Name) and node.id == "print"
    ]
