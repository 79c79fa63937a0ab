"""The installed command on a pseudo-terminal."""

import pytest

from scripts.pty_session import Session


@pytest.fixture
def start():
    sessions = []
    yield lambda *arguments, **environment: sessions.append(Session(arguments, **environment)) or sessions[-1]
    for session in sessions:
        session.close()


def test_a_byte_that_is_not_utf8_does_not_end_it(start, zoo):
    session = start(zoo("unet"))
    session.until(b"Whole model")
    session.send(b"\xe9 3")
    session.until(b"Roofline")
    session.send(b"q")
    session.until(b"\x1b[?1049l")
    assert session.process.wait(60) == 0


def test_a_burst_of_keys_is_handled_in_order(start, zoo, tmp_path):
    session = start(zoo("resnet50"))
    session.until(b"Whole model")
    session.send(b"/layer3\rbeq")
    session.until(b"\x1b[?1049l")
    assert session.process.wait(60) == 0
    assert ["batch 2" in path.read_text() for path in tmp_path.glob("*.md")] == [True]


def test_the_c_locale_gets_ascii_and_no_mouse_is_honoured(start, zoo):
    session = start(zoo("unet"), "--no-mouse", LANG="C")
    session.until(b"Whole model")
    session.send(b"3")
    session.until(b"Largest batch")
    assert session.seen.isascii()
    assert b"\x1b[?1000h" not in session.seen


def test_bad_input_is_one_line_after_the_screen_is_restored(start):
    session = start("tui", "absent.onnx")
    session.until(b"Check the path.")
    assert session.process.wait(60) == 2
    assert session.seen.rindex(b"\x1b[?1049l") < session.seen.index(b"haoline: absent.onnx")
