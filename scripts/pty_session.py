"""Run the real command on a pseudo-terminal."""

import os
import pty
import select
import subprocess
import sys
import termios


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

    def drain(self, quiet_s):
        """Read until nothing has come for this long, and forget what was seen."""
        while select.select([self.master], [], [], quiet_s)[0]:
            os.read(self.master, 65536)
        self.seen = b""

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
