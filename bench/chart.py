"""Draws rows as an SVG bar chart. Each bar is a ratio to the best peer, so that longer is always better."""

from html import escape

from report import Row, number

COLOURS = ["#1f6feb", "#d4820a", "#8c959f"]
WIDTH = 800
LEFT = 270  # Where the bars start.
LONGEST = 420
TOP = 56
BAR = 15
GAP = 12


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(content)}</text>'


def box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR - 2}" fill="{colour}"/>'


def draw(rows: list[Row], engines: list[str]) -> str | None:
    """Gives nothing when no row has a peer."""
    ratios = [{name: ratio for name in engines if (ratio := row.against_best_peer(name))} for row in rows]
    if not any(ratios):
        return None
    unit = LONGEST / max(ratio for bars in ratios for ratio in bars.values())
    colours = dict(zip(engines, COLOURS, strict=False))
    parts = [text(LEFT - 10, 27, "Times the best peer; longer is better", "end")]
    for index, name in enumerate(engines):
        parts += [box(LEFT + 130 * index, 16, BAR, colours[name]), text(LEFT + 130 * index + 20, 27, name)]
    y = TOP
    for row, bars in zip(rows, ratios, strict=True):
        if not bars:
            continue
        parts.append(text(LEFT - 10, y + len(bars) * BAR / 2 + 3, row.label.replace("`", ""), "end"))
        for name, ratio in bars.items():
            value = f"{ratio:.2f}× ({number(row.by_engine[name].median)})"
            parts += [box(LEFT, y, ratio * unit, colours[name]), text(LEFT + max(ratio, 1) * unit + 6, y + 11, value)]
            y += BAR
        y += GAP
    parts.append(f'<path d="M{LEFT + unit:.1f} {TOP - 6}V{y - 6}" stroke="#57606a" stroke-dasharray="3"/>')
    size = f'width="{WIDTH}" height="{y}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1f2328">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
