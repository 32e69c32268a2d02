"""Draws the README's chart of seconds per merge."""

from html import escape

COLOURS = {"mergesink": "#1a7f37", "DuckLake": "#bf8700", "delta-rs": "#6e7781", "Sail": "#afb8c1"}
WIDTH, LEFT, LONGEST_BAR, BAR, GAP = 760, 190, 430, 16, 14


def bars(title: str, seconds: dict[str, dict[str, float]]) -> str:
    """An SVG picture with a group of bars for each case, and in it one for each writer."""
    scale = LONGEST_BAR / max(time for case in seconds.values() for time in case.values())
    shapes, top = [f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>'], 44
    for case, times in seconds.items():
        shapes.append(f'<text x="12" y="{top + BAR * 1.5 + 3}">{escape(case)}</text>')
        for writer, time in times.items():
            width = time * scale
            shapes += [
                f'<rect x="{LEFT}" y="{top}" width="{width:.1f}" height="{BAR - 2}" fill="{COLOURS[writer]}"/>',
                f'<text x="{LEFT + width + 6:.1f}" y="{top + BAR - 4}">{time:.2f} s {writer}</text>',
            ]
            top += BAR
        top += GAP
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" font-family="sans-serif" font-size="13"'
    return "\n".join([f"<svg {frame}>", '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
