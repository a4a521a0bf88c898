"""The page that the benchmarks write their figures to."""

from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/internals/figures.md"


def rewrite(part: str, text: str) -> None:
    """Replaces what stands between a part's two marks."""
    start, end = f"<!-- {part} -->", f"<!-- end of {part} -->"
    before, rest = PAGE.read_text().split(start)
    PAGE.write_text(f"{before}{start}\n{text}\n{end}{rest.split(end)[1]}")
