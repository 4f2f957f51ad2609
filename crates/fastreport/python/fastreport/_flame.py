"""Flame graphs in notebooks."""

import html
import re
from dataclasses import dataclass, field
from pathlib import Path

from ._options import StrPath

_MARGIN_PIXELS = 24


@dataclass(frozen=True)
class FlameGraph:
    """It shows itself in a notebook, where it can be zoomed and searched."""

    svg: str = field(repr=False)

    def save(self, path: StrPath) -> None:
        Path(path).write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        """A notebook shows an SVG as a picture. In a frame its script runs, apart from the notebook."""
        drawing = self.svg[self.svg.index("<svg") :]
        height = re.search(r'height="(\d+)"', drawing)
        style = f"width: 100%; height: {int(height[1] if height else 400) + _MARGIN_PIXELS}px; border: 0"
        return f'<iframe sandbox="allow-scripts allow-modals" style="{style}" srcdoc="{html.escape(drawing)}"></iframe>'
