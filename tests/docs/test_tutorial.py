"""The tutorial works as written: its own files and commands, in a shell on a terminal."""

import errno
import gzip
import os
import pty
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
BLOCK = re.compile(r"(?:Save this as `(\S+)`:\s+)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
QUESTION = "Allow it? [y/N] "

# All that is faked: what the model replies in each of the page's runs.
REPLIES = {
    "first": [{"read_log": "web.log"}, {"task_complete": "The disk is full."}],
    "asked": [{"compress_log": "web.log"}, {"task_complete": "Compressed."}],
    "nightly": [{"compress_log": "db.log"}, {"task_complete": "Compressed."}],
}


class Reader:
    """Types commands at a terminal, and answers `y` when asked."""

    def __init__(self, space):
        self.space = space
        self.folder = space.folder
        self.environment = os.environ | {
            "HOME": str(space.folder),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "NERVE_GENERATOR": space.script(),
            "TERM": "xterm",
        }

    def type(self, commands):
        """Gives the screen's lines, and the exit code of each command that failed."""
        failures, folder = self.space.write("failures", ""), self.space.write("folder", "")
        script = f"trap 'echo $? >> ~/{failures.name}' ERR\n{commands}pwd > ~/{folder.name}"
        screen, terminal = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        place = {"cwd": self.folder, "env": self.environment, "start_new_session": True}
        with subprocess.Popen(["bash", "-c", script], **streams, **place) as shell:
            os.close(terminal)
            try:
                text = watch(screen)
            except BaseException:
                os.killpg(shell.pid, signal.SIGKILL)
                raise
            finally:
                os.close(screen)
        self.folder = Path(folder.read_text().strip())
        return STYLE.sub("", text).splitlines(), [int(n) for n in failures.read_text().split()]


def watch(screen):
    printed = b""
    while True:
        assert select.select([screen], [], [], 60)[0], printed
        try:
            more = os.read(screen, 4096)
        except OSError as error:  # How Linux says that the other side has closed.
            assert error.errno == errno.EIO
            more = b""
        if not more:
            return printed.decode()
        printed += more
        if printed.endswith(QUESTION.encode()):
            os.write(screen, b"y\n")


def assert_shown(excerpt, lines):
    """Each line of the excerpt is a whole line on the screen, in order. `...` is any text."""
    rest = iter(lines)
    for line in excerpt.splitlines():
        if line != "...":
            pattern = ".*".join(map(re.escape, re.split(r"\.\.\. *", line)))
            assert any(re.fullmatch(pattern, real) for real in rest), (line, lines)


def test_the_tutorial_works_as_written(space):
    install, *blocks = BLOCK.findall(PAGE.read_text())
    # The install commands alone are not run: they make the environment that this test runs in.
    assert install == ("", "sh", "make setup\n. .venv/bin/activate\n")

    reader, lines, history = Reader(space), [], []
    for file, language, text in blocks:
        if language == "yaml":
            (reader.folder / file).write_text(text)
        elif language == "text":
            assert_shown(text, lines)
        else:
            assert language == "sh"
            if run := re.search(r"--run-id (\w+)", text):
                space.script(*REPLIES[run[1]])
            lines, failures = reader.type(text)
            command = re.match(r"(?:graph-nerve )?(\w+)", text)[1]
            logs = sorted(path.name for path in reader.folder.glob("*.log*"))
            history.append((command, failures, logs))

    assert history == [
        ("mkdir", [], ["db.log", "web.log"]),
        ("check", [], ["db.log", "web.log"]),
        ("run", [], ["db.log", "web.log"]),
        ("run", [], ["db.log", "web.log.gz"]),
        ("run", [4], ["db.log", "web.log.gz"]),
        ("runs", [], ["db.log", "web.log.gz"]),
        ("resume", [], ["db.log.gz", "web.log.gz"]),
        ("report", [], ["db.log.gz", "web.log.gz"]),
        ("rm", [], ["db.log.gz", "web.log.gz"]),
    ]
    assert b"ERROR disk full" in gzip.decompress((reader.folder / "web.log.gz").read_bytes())
    assert "gzip -v db.log" in (reader.folder / "nightly.html").read_text()
    assert space.cli("runs", "--json").json == []
