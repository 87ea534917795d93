"""The chart in docs/performance.md."""

from bench.proxies import BARE_RELAY
from bench.sections import Figures

_MEASURES = {"µs per token": "CPU per streamed token, µs", "µs per request": "CPU per short request, µs"}
_NAMES = ("vllm-router", "gateway", BARE_RELAY, "LiteLLM")
_PANEL, _LABEL, _BAR, _ROW = 400, 95, 230, 30


def chart(figures: Figures) -> str:
    shapes = []
    for panel, (measure, title) in enumerate(_MEASURES.items()):
        values = {name: figures[key] for name in _NAMES if (key := f"{name}: {measure}") in figures}
        left = 15 + panel * _PANEL
        shapes.append(f'<text x="{left}" y="28" font-weight="bold">{title}</text>')
        for row, (name, value) in enumerate(values.items()):
            top, width = 45 + row * _ROW, max(1, round(value / max(values.values()) * _BAR))
            color = "#0b6e99" if name == "gateway" else "#a9b2b8"
            shapes += [
                f'<text x="{left}" y="{top + 15}">{name}</text>',
                f'<rect x="{left + _LABEL}" y="{top}" width="{width}" height="20" fill="{color}"/>',
                f'<text x="{left + _LABEL + width + 6}" y="{top + 15}">{value:,.0f}</text>',
            ]
    size = f'width="{2 * _PANEL + 15}" height="{55 + len(_NAMES) * _ROW}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#1f2328">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
