"""The manual's pages, and running their examples in the current folder."""

import re
import shlex
from pathlib import Path

from command_line import goldnn_command

ROOT = Path(__file__).parents[2]


class Page:
    def __init__(self, name):
        self.path = ROOT / name if name == "README.md" else ROOT / "docs" / name
        self.text = self.path.read_text(encoding="utf-8")

    def blocks(self, language):
        found = re.findall(rf"```{language}\n(.*?)```", self.text, re.DOTALL)
        assert found, f"{self.path.name} has no {language} example"
        return found

    def run_python(self):
        """Run the Python examples as one program, and give its variables."""
        exec("".join(self.blocks("python")), scope := {"__name__": "__main__"})
        return scope

    def run_commands(self, *options):
        """Run each `goldnn` line of the shell examples, and give how it finished."""
        lines = [line for line in "".join(self.blocks("sh")).splitlines() if line.startswith("goldnn ")]
        assert lines, f"{self.path.name} has no command"
        return {line: goldnn_command(*shlex.split(line, comments=True)[1:], *options) for line in lines}

    def failing_commands(self):
        return {line: finished for line, finished in self.run_commands().items() if finished.status}
