"""Results as a Markdown table and as a chart."""

from html import escape

TABLE_HEAD = "| Work | Ours | Beside | Ratio | Target | Met | Notes |\n|---|--:|---|--:|--:|---|---|"
_ROW_HEIGHT, _LEFT, _UNIT_WIDTH = 42, 450, 150


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 1 else f"{value:.3g}"


def table_row(result):
    bound = "≥" if result.at_least else "≤"
    if result.peer is None:
        comparison = "", "", "" if result.target is None else f"{bound} {result.target:g} {result.unit}"
    else:
        peer = f"{result.peer_name}: {_number(result.peer)} {result.unit}"
        comparison = peer, _number(result.figure), f"{bound} {result.target:g}" if result.target else ""
    verdict = "" if result.target is None else "yes" if result.is_met else "**no**"
    return (
        f"| {' | '.join([result.work, f'{_number(result.ours)} {result.unit}', *comparison, verdict, result.note])} |"
    )


def chart(results):
    """A bar for each CPU time that has another program beside it. That program's is the dashed line."""
    shown = [result for result in results if result.is_charted and result.unit in ("s", "ms", "µs")]
    height, peer_x = _ROW_HEIGHT * len(shown) + 50, _LEFT + _UNIT_WIDTH
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {height}" font-family="sans-serif" font-size="13">',
        f'<rect width="860" height="{height}" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">Our CPU time as a multiple of the peer\'s. Shorter is better.</text>',
        f'<text x="{peer_x}" y="22" text-anchor="middle" fill="#555">peer = 1</text>',
    ]
    for row, result in enumerate(shown):
        y, width = 40 + row * _ROW_HEIGHT, max(result.figure * _UNIT_WIDTH, 1)
        work, peer = (escape(text.replace("`", "")) for text in (result.work, result.peer_name))
        parts += [
            f'<text x="10" y="{y + 12}">{work}</text>',
            f'<text x="10" y="{y + 27}" font-size="11" fill="#555">beside {peer}</text>',
            f'<rect x="{_LEFT}" y="{y + 3}" width="{width:.1f}" height="22" fill="#3b78c3"/>',
            f'<text x="{_LEFT + width + 6:.1f}" y="{y + 19}">{_number(result.figure)}</text>',
        ]
    parts.append(f'<path d="M{peer_x} 30V{height - 8}" stroke="#555" stroke-dasharray="4 3"/></svg>')
    return "\n".join(parts) + "\n"
