"""A bar chart in SVG: ours and the peer's, as shares of the hardware's ceiling."""

from dataclasses import dataclass
from html import escape

LEFT, WIDTH, TOP, PITCH = 270, 440, 62, 22
OURS, PEER = "#0969da", "#b1b8c0"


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
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif"'
    return "\n".join([f'{head} font-size="12">', *parts, "</svg>\n"])
