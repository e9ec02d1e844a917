"""The command in a real pseudo-terminal, with an emulator that keeps the screen."""

import os
import time

import pexpect
import pyte

from tests.support.forks import COMMAND, ForkedTerminal, can_fork


class Terminal:
    def __init__(self, *words, seconds=60, command=COMMAND):
        self.seconds, self.screen = seconds, pyte.Screen(100, 200)
        self.stream = pyte.ByteStream(self.screen)
        spawn = ForkedTerminal if command == COMMAND and can_fork(os.environ) else pexpect.spawn
        self.process = spawn(command[0], [*command[1:], *map(str, words)], dimensions=(200, 100))
        self.screen.write_process_input = self.process.send  # Answers to requests for the cursor.

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).strip()

    def wait(self, condition):
        """Reads until the screen shows a text, or until a function of its text is true."""
        is_met = condition if callable(condition) else lambda text: condition in text
        deadline = time.monotonic() + self.seconds
        while not is_met(self.text):
            assert time.monotonic() < deadline, self.text
            try:
                self.stream.feed(self.process.read_nonblocking(65536, 0.1))
            except pexpect.TIMEOUT:
                pass
            except pexpect.EOF:
                raise AssertionError(f"it has exited:\n{self.text}") from None
        return self.text

    def at_prompt(self):
        return self.wait(lambda text: text.endswith("\n>"))

    def type(self, keys):
        """Types at the chat's prompt, and presses Enter."""
        before = self.at_prompt()
        self.process.send(f"{keys}\r")
        self.wait(lambda text: text != before)

    def exit_code(self):
        self.process.expect(pexpect.EOF)
        self.stream.feed(self.process.before)
        self.process.close()
        return self.process.exitstatus
