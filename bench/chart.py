"""Draws docs/performance.svg from the columns of speed-ups in the GPU's section of docs/performance.md."""

import math
import re
from html import escape

from bench.common import ROOT

PAGE = ROOT / "docs/performance.md"
CHART = PAGE.with_suffix(".svg")
WIDTH, ROW, EVEN, PER_DOUBLING = 720, 18, 330, 95  # pixels; EVEN is where a speed-up of 1 lies

Group = tuple[str, list[tuple[str, float]]]


def read_groups(page: str) -> list[Group]:
    """Each column headed "Speed-up" is a group, named by the table's first heading and the peer's before it."""
    section = page.partition("## On a GPU")[2].partition("\n## ")[0]
    groups = []
    for table in re.findall(r"(?m)(?:^\|.*\n)+", section):
        heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        for column in (n for n, name in enumerate(heading) if name == "Speed-up"):
            bars = [(row[0], float(row[column])) for row in rows if row[column]]
            groups.append((f"{heading[0]}, beside {heading[column - 1]}", bars))
    return groups


def _text(x: float, row: int, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{ROW * row + 13}"{style}>{escape(words)}</text>'


def draw(groups: list[Group]) -> str:
    shapes, row = [_text(8, 0, "Pumice's speed-up over each peer, on a logarithmic scale")], 0
    for title, bars in groups:
        row += 2
        shapes.append(_text(8, row, title, ' font-weight="bold"'))
        shapes.append(f'<path d="M{EVEN} {ROW * (row + 1)}v{ROW * len(bars)}" stroke="#444"/>')
        for name, gain in bars:
            row += 1
            length = PER_DOUBLING * math.log2(gain)
            colour = "#2b6cb0" if gain >= 1 else "#c05621"
            shapes.append(f'<path d="M{EVEN} {ROW * row + 9}h{length:.0f}" stroke="{colour}" stroke-width="13"/>')
            shapes += [_text(20, row, name), _text(EVEN + max(length, 0) + 6, row, f"{gain:.2f}")]
    size = f'width="{WIDTH}" height="{ROW * (row + 2)}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw(read_groups(PAGE.read_text())))
