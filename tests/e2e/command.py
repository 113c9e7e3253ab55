"""Runs the binary as a person or a script would."""

import os
import pty
import select
import subprocess
import time
from contextlib import contextmanager

from harness import BINARY, PATIENCE, neutral_environment


def environment(extra=None):
    """A value of None removes a variable."""
    return {name: str(value) for name, value in (neutral_environment() | (extra or {})).items() if value is not None}


def tickwise(*arguments, env=None, piped=b"", cwd=None, binary=BINARY):
    done = subprocess.run(
        [binary, *map(str, arguments)],
        input=piped,
        capture_output=True,
        env=environment(env),
        cwd=cwd,
        timeout=PATIENCE,
    )
    # Decoded here, because text mode would hide carriage returns.
    return subprocess.CompletedProcess(done.args, done.returncode, done.stdout.decode(), done.stderr.decode())


def output_of(*arguments, **options):
    done = tickwise(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def error_of(*arguments, **options):
    """The one line that a failure must come to. Lines of download progress may stand before it."""
    done = tickwise(*arguments, **options)
    assert done.returncode in (1, 2), (done.returncode, done.stderr)
    lines = [line for line in done.stderr.splitlines() if "% of " not in line or line.startswith("tickwise: ")]
    assert done.stdout == "" and len(lines) == 1 and lines[0].startswith("tickwise: "), done
    return lines[0]


def self_signed(folder, name):
    """The files of a certificate and its key, for a name such as IP:127.0.0.1."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName={name}"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


@contextmanager
def started(*arguments, env=None, **options):
    with subprocess.Popen([BINARY, *map(str, arguments)], env=environment(env), **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    def __init__(self, process, keyboard):
        self.process = process
        self._descriptor = keyboard
        self._unread = b""

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def read_until(self, marker):
        """What the screen gains, up to and without the marker."""
        deadline = time.monotonic() + PATIENCE
        while marker.encode() not in self._unread:
            assert select.select([self._descriptor], [], [], max(0, deadline - time.monotonic()))[0], self._unread
            self._unread += os.read(self._descriptor, 65536)
        text, _, self._unread = self._unread.partition(marker.encode())
        return text.decode()


def in_terminal(*arguments, env=None):
    return command_in_terminal([BINARY, *map(str, arguments)], env=environment(env))


@contextmanager
def command_in_terminal(command, **options):
    """With a controlling terminal, so that typing Ctrl-C sends a real SIGINT."""
    keyboard, device = pty.openpty()
    command = ["setsid", "--ctty", *command]
    with subprocess.Popen(command, stdin=device, stdout=device, stderr=device, **options) as process:
        os.close(device)
        try:
            yield Terminal(process, keyboard)
        finally:
            process.kill()
            os.close(keyboard)
