"""Draws figures by message size as an SVG file, on logarithmic axes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

COLOURS = ["#d55e00", "#0072b2", "#009e73", "#777777"]
"""Told apart by colour-blind readers too. The first line is the one that matters."""
PANEL_WIDTH, LEFT, RIGHT = 460, 70, 25
TOP, BOTTOM, HEIGHT = 65, 325, 390


@dataclass
class Panel:
    heading: str
    unit: str
    lines: dict[str, dict[int, float]]


def size_label(size: int) -> str:
    power = (size.bit_length() - 1) // 10
    return f"{size >> 10 * power} {['B', 'KiB', 'MiB', 'GiB'][power]}"


def value_label(power: int, unit: str) -> str:
    if unit == "ns":
        return f"{10 ** (power % 3)} {['ns', 'µs', 'ms', 's'][power // 3]}"
    return f"{10.0**power:g} {unit}"


def text(x: float, y: float, words: str, anchor: str = "middle", size: int = 12) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-size="{size}">{escape(words)}</text>'


def polyline(points: list[tuple[float, float]], colour: str, width: float) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def draw_panel(panel: Panel, offset: int) -> Iterator[str]:
    sizes = sorted({size for line in panel.lines.values() for size in line})
    powers = [math.log10(value) for line in panel.lines.values() for value in line.values()]
    lowest, highest = math.floor(min(powers)), math.floor(max(powers)) + 1
    left, right = offset + LEFT, offset + PANEL_WIDTH - RIGHT

    def x_of(size: int) -> float:
        return left + (right - left) * math.log(size / sizes[0], sizes[-1] / sizes[0])

    def y_of(power: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (power - lowest) / (highest - lowest)

    yield text((left + right) / 2, TOP - 12, panel.heading, size=13)
    for power in range(lowest, highest + 1):
        yield polyline([(left, y_of(power)), (right, y_of(power))], "#dddddd", 1)
        yield text(left - 6, y_of(power) + 4, value_label(power, panel.unit), anchor="end")
    for size in sizes[::-2]:
        yield polyline([(x_of(size), TOP), (x_of(size), BOTTOM)], "#dddddd", 1)
        yield text(x_of(size), BOTTOM + 17, size_label(size))
    for place, line in reversed(list(enumerate(panel.lines.values()))):
        points = [(x_of(size), y_of(math.log10(value))) for size, value in sorted(line.items())]
        yield polyline(points, COLOURS[place], 1.5 if place else 3)


def draw(title: str, panels: list[Panel]) -> str:
    width = PANEL_WIDTH * len(panels)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {HEIGHT}" font-family="sans-serif">',
        f'<rect width="{width}" height="{HEIGHT}" fill="white"/>',
        text(width / 2, 24, title, size=15),
    ]
    for place, panel in enumerate(panels):
        parts += draw_panel(panel, place * PANEL_WIDTH)
    for place, name in enumerate(panels[0].lines):
        x, y = width / 2 + 170 * (place - len(panels[0].lines) / 2), HEIGHT - 20
        parts.append(polyline([(x, y), (x + 28, y)], COLOURS[place], 1.5 if place else 3))
        parts.append(text(x + 34, y + 4, name, anchor="start"))
    return "\n".join([*parts, "</svg>\n"])
