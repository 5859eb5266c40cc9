"""Draws the rows of `bench.single_gpu --json` that have a ceiling, as an SVG chart.

Run it from the project's root as `python3 -m bench.chart FIGURES.json docs/performance.svg`.
"""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LEFT, SPAN = 768, 190, 460  # SPAN is the ceiling's length
TOP, ROW, BAR = 58, 42, 14
# There is no background, so each colour must stand out on white and on near-black.
OURS, PEER, FLOOR, TEXT = "#2f81f7", "#9198a1", "#d9730d", "#737c87"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " " + style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str, opacity: float = 1) -> str:
    place = f'x="{x:.1f}" y="{y:.0f}" width="{width:.1f}" height="{height:.0f}"'
    return f'<rect {place} fill="{colour}" opacity="{opacity:g}"/>'


def floor_share(row: dict[str, Any]) -> float | None:
    floor: float | None = row["target"]["floor"]
    if floor is None or row["target"]["basis"] == "ceiling":
        return floor
    return floor * row["peer"] / row["ceiling"] if row["peer"] else None


def draw_row(row: dict[str, Any], y: int) -> Iterator[str]:
    yield text(LEFT - 10, y + BAR + 5, row["target"]["work"], 'text-anchor="end"')
    for rate, top, colour in [(row["ours"], y, OURS), (row["peer"], y + BAR + 2, PEER)]:
        if rate:
            share = rate / row["ceiling"]
            style = 'text-anchor="end"'
            if colour == OURS:
                style += f' fill="{OURS}" font-weight="600"'
            yield box(LEFT, top, SPAN * share, BAR, colour)
            yield text(LEFT + SPAN + 44, top + BAR - 2, f"{share:.0%}", style)
            yield text(WIDTH - 6, top + BAR - 2, f"{rate:,.0f}", style)
    if floor := floor_share(row):
        yield box(LEFT + SPAN * floor - 1, y - 3, 2.5, BAR + 6, FLOOR)


def draw_frame(figures: dict[str, Any], bottom: int) -> Iterator[str]:
    title = f"{figures['card']['name']}, random weights in the shape of {figures['shape']}"
    yield text(LEFT, 16, title)
    yield text(WIDTH - 6, TOP - 14, "tok/s", 'text-anchor="end"')
    for x, name, width, colour in [
        (LEFT, "Lockstep", 12, OURS),
        (LEFT + 100, "llama.cpp", 12, PEER),
        (LEFT + 204, "Lockstep's floor", 2.5, FLOOR),
    ]:
        yield box(x, TOP - 29, width, 12, colour)
        yield text(x + width + 6, TOP - 18, name)
    for percent in range(0, 101, 25):
        x = LEFT + SPAN * percent // 100
        yield box(x - 0.5, TOP - 6, 1, bottom - TOP + 2, TEXT, 1 if percent == 100 else 0.3)
        label = "ceiling" if percent == 100 else f"{percent}%"
        yield text(x, bottom + 12, label, 'text-anchor="middle"')


def draw(figures: dict[str, Any]) -> str:
    rows = [row for row in figures["rows"].values() if row["ceiling"] and row["ours"]]
    if not rows:
        raise SystemExit("no row has both a figure and a ceiling")
    bottom = TOP + ROW * len(rows)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} '
        f'{bottom + 20}" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" '
        f'fill="{TEXT}">',
        "<title>Tokens a second, as shares of the card's ceiling</title>",
        *draw_frame(figures, bottom),
    ]
    for index, row in enumerate(rows):
        lines += draw_row(row, TOP + ROW * index)
    return "\n".join([*lines, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    options.chart.write_text(draw(json.loads(options.figures.read_text())))


if __name__ == "__main__":
    main()
