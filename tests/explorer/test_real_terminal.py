"""The installed command on a pseudo-terminal."""

import os
import pty
import select
import subprocess
import sys
import termios

import pytest


class Session:
    def __init__(self, arguments, **environment):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (30, 110))
        command = [sys.executable, "-m", "haoline_tui", *map(str, arguments)]
        variables = {**os.environ, "TERM": "xterm-256color", **environment}
        self.process = subprocess.Popen(
            command, stdin=slave, stdout=slave, stderr=slave, env=variables, start_new_session=True
        )
        os.close(slave)
        self.seen = b""

    def until(self, wanted):
        while wanted not in self.seen:
            assert select.select([self.master], [], [], 120)[0], self.seen[-500:]
            self.seen += os.read(self.master, 65536)

    def send(self, keys):
        os.write(self.master, keys)


@pytest.fixture
def start():
    sessions = []
    yield lambda *arguments, **environment: sessions.append(Session(arguments, **environment)) or sessions[-1]
    for session in sessions:
        session.process.kill()
        session.process.wait()
        os.close(session.master)


def test_a_byte_that_is_not_utf8_does_not_end_it(start, zoo):
    session = start(zoo("unet"))
    session.until(b"Whole model")
    session.send(b"\xe9 3")
    session.until(b"Roofline")
    session.send(b"q")
    session.until(b"\x1b[?1049l")
    assert session.process.wait(60) == 0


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
