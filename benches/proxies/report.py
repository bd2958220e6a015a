"""The results as Markdown tables and as a chart."""

from dataclasses import dataclass

COLUMNS = ("nginx", "HAProxy", "Menshen", "s2n-quic")
COLOURS = ("#b8b8b8", "#7d7d7d", "#14406b", "#7fb2dd")


@dataclass
class Row:
    case: str
    figures: dict[str, float]
    # Menshen's result relative to the peer's (higher is better), and the lowest ratio that passes.
    ratio: float
    target: float

    def is_met(self) -> bool:
        return self.ratio >= self.target

    def line(self) -> str:
        cells = [number(self.figures[name]) if name in self.figures else "" for name in COLUMNS]
        verdict = f"{self.ratio:.2f}" if self.is_met() else f"**{self.ratio:.2f}**"
        return f"| {' | '.join([self.case, *cells, verdict, f'{self.target:g}'])} |"


def head(title: str) -> str:
    cells = [title, *COLUMNS, "Ratio", "Target"]
    return f"\n| {' | '.join(cells)} |\n{'|---' * len(cells)}|"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def chart(rows: list[Row]) -> str:
    """Draws a group of bars for each row, relative to the better peer."""
    left, unit, y = 230, 230, 44
    shapes = ['<text x="10" y="20">Work per CPU-second, where the better peer is 1</text>']
    for place, (name, colour) in enumerate(zip(COLUMNS, COLOURS)):
        x = 350 + place * 95
        shapes.append(f'<rect x="{x}" y="9" width="13" height="13" fill="{colour}"/>')
        shapes.append(f'<text x="{x + 18}" y="20">{name}</text>')
    for row in rows:
        shapes.append(f'<text x="{left - 10}" y="{y + 20}" text-anchor="end">{row.case}</text>')
        best = max(row.figures["nginx"], row.figures["HAProxy"])
        for name, colour in zip(COLUMNS, COLOURS):
            if name in row.figures:
                width = row.figures[name] / best * unit
                shapes.append(f'<rect x="{left}" y="{y}" width="{width:.1f}" height="9" fill="{colour}"/>')
                if name == "Menshen":
                    shapes.append(f'<text x="{left + max(width, unit) + 6:.0f}" y="{y + 8}">{row.ratio:.2f}</text>')
                y += 10
        y += 10
    shapes.append(f'<path d="M{left + unit} 36V{y}" stroke="#000" stroke-dasharray="2 3"/>')
    size = f'width="820" height="{y + 6}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])
