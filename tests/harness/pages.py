"""The code blocks of the README and the manual."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE_URL = "redis://127.0.0.1:6379"


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    code: str

    @property
    def name(self):
        return f"{self.page.stem.lower().replace('-', '_')}_{self.line}"


def blocks(page, language):
    text = page.read_text()
    found = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return [Block(page, text.count("\n", 0, each.start()) + 1, each[1]) for each in found]


def rust_program(code):
    """An example without a `main` is the body of one."""
    if "fn main" in code:
        return code
    signature = "#[tokio::main]\nasync fn main() -> Result<(), Box<dyn std::error::Error>>"
    return f"{signature} {{\n{code}Ok(())\n}}\n"
