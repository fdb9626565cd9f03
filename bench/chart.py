"""`python -m bench.chart < docs/performance.md` draws the speed-ups in a page's tables as SVG."""

import math
import re
import sys
from html import escape

ROW = re.compile(r"\| ([^|]+) \|[^|]+\| ([^|]+) \|[^|]+\| ([\d.,]+)x \|")
WIDTH, LEVEL, LINE, DECADE = 960, 600, 22, 90


def chart(page: str) -> str:
    rows = ROW.findall(page)
    height = LINE * (len(rows) + 1)
    parts = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>']
    for number, (workload, peer, ratio) in enumerate(rows):
        top, length = number * LINE + 12, math.log10(float(ratio.replace(",", ""))) * DECADE
        label, color = escape(f"{workload} ({peer})".replace("`", "")), "#2a7f62" if length >= 0 else "#c0392b"
        parts += [
            f'<text x="{LEVEL - DECADE}" y="{top + 12}" text-anchor="end">{label}</text>',
            f'<rect x="{LEVEL + min(length, 0):.0f}" y="{top}" width="{abs(length):.0f}" height="15" fill="{color}"/>',
            f'<text x="{LEVEL + max(length, 0) + 5:.0f}" y="{top + 12}">{ratio}x</text>',
        ]
    parts.append(f'<path d="M{LEVEL} 6V{height - 6}" stroke="black"/>')
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" style="font: 12px sans-serif">'
    return "\n".join([start, *parts, "</svg>"])


if __name__ == "__main__":
    print(chart(sys.stdin.read()))
