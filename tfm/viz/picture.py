"""The figure that every plot returns."""

import io

from matplotlib.figure import Figure


class Picture(Figure):
    """Unknown to pyplot, so it needs no screen and is freed like any object. A notebook shows it all the same."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()
