"""Charts in SVG: ours and the peer's as shares of the hardware's ceiling, and an index's rate against its recall."""

import math
from dataclasses import dataclass
from html import escape

LEFT, WIDTH, TOP, PITCH = 270, 440, 62, 22
OURS, PEER = "#0969da", "#b1b8c0"
COLOURS = [OURS, "#1a7f37", "#24292f", "#80bcff", "#7bd88f", PEER]


@dataclass
class Bar:
    label: str
    ours: float
    peer: float


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#24292f") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{height:.0f}" fill="{colour}"/>'


def draw(title: str, bars: list[Bar]) -> str:
    width, height = LEFT + WIDTH + 90, TOP + PITCH * len(bars) + 10
    parts = [box(0, 0, width, height, "white"), text(10, 20, title), text(width - 10, TOP - 10, "of the peer", "end")]
    for x, name, colour in [(LEFT + WIDTH - 130, "Warpline", OURS), (LEFT + WIDTH - 50, "peer", PEER)]:
        parts += [box(x, 22, 10, 10, colour), text(x + 14, 31, name)]
    for share, name in [(0, "0"), (0.25, "25%"), (0.5, "50%"), (0.75, "75%"), (1, "ceiling")]:
        x = round(LEFT + share * WIDTH)
        parts += [text(x, TOP - 10, name, "middle"), box(x, TOP - 4, 1, height - TOP, "#333" if share == 1 else "#ddd")]
    for i, bar in enumerate(bars):
        y, ratio = TOP + PITCH * i, round(bar.ours / bar.peer, 2)
        parts += [box(LEFT, y, bar.ours * WIDTH, 8, OURS), box(LEFT, y + 8, bar.peer * WIDTH, 8, PEER)]
        parts.append(text(LEFT - 8, y + 12, bar.label, "end"))
        parts.append(text(width - 10, y + 12, f"{ratio:.2f}×", "end", "#cf222e" if ratio < 1 else "#24292f"))
    return svg(width, height, parts)


def draw_curves(title: str, curves: dict[str, list[tuple[float, float]]]) -> str:
    """Each curve's points are a recall and a rate. The scale of rates is logarithmic."""
    left, right, bottom = 80, 520, 340
    points = [point for curve in curves.values() for point in curve]
    first_tenth = min(math.floor(10 * min(recall for recall, _ in points)), 9)
    powers = [math.log10(rate) for _, rate in points]
    lowest, highest = math.floor(min(powers)), math.floor(max(powers)) + 1

    def place(recall: float, rate: float) -> tuple[float, float]:
        across, up = (10 * recall - first_tenth) / (10 - first_tenth), (math.log10(rate) - lowest) / (highest - lowest)
        return left + across * (right - left), bottom - up * (bottom - TOP)

    parts = [box(0, 0, 720, 390, "white"), text(10, 20, title), text(10, TOP - 16, "queries/s")]
    parts.append(text((left + right) / 2, bottom + 38, "recall of the nearest ten", "middle"))
    for twentieth in range(2 * first_tenth, 21):
        x = place(twentieth / 20, 1)[0]
        parts += [box(x, TOP, 1, bottom - TOP, "#ddd"), text(x, bottom + 18, f"{twentieth / 20:g}", "middle")]
    for power in range(lowest, highest + 1):
        y = place(1, 10**power)[1]
        parts += [box(left, y, right - left, 1, "#ddd"), text(left - 8, y + 4, f"{10**power:,}", "end")]
    for number, (name, curve) in enumerate(curves.items()):
        places, colour, y = [place(*point) for point in curve], COLOURS[number], TOP + PITCH * number
        line = " ".join(f"{x:.0f},{y:.0f}" for x, y in places)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [box(x - 3, y - 3, 6, 6, colour) for x, y in places]
        parts += [box(right + 30, y, 10, 10, colour), text(right + 46, y + 9, name)]
    return svg(720, 390, parts)


def svg(width: int, height: int, parts: list[str]) -> str:
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif"'
    return "\n".join([f'{head} font-size="12">', *parts, "</svg>\n"])
