"""Matplotlib figures for training and benchmarks, without the global state of pyplot."""

from io import BytesIO

from matplotlib.figure import Figure

ACCENT_COLOUR = "#0b6e6e"


def create_figure(width_in: float = 5.0, height_in: float = 3.6) -> Figure:
    return Figure((width_in, height_in), layout="constrained")


def render_png(figure: Figure, dpi: int = 144) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return buffer.getvalue()
