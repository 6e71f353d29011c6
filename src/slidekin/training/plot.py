"""The plot of training and validation loss."""

from collections.abc import Sequence

from matplotlib.ticker import MaxNLocator

from slidekin.reports.plots import ACCENT_COLOUR, create_figure, render_png
from slidekin.training.record import EpochRecord

_CURVES = {"loss": ("Training", ACCENT_COLOUR), "validation_loss": ("Validation", "#c2571a")}


def plot_loss(history: Sequence[EpochRecord], stages: Sequence[str], loss_name: str) -> bytes:
    """Return a PNG with one panel per stage, since the stages' losses are not comparable."""
    figure = create_figure(2.6 + 2.4 * len(stages))
    panels = figure.subplots(1, len(stages), squeeze=False)[0]
    for axes, stage in zip(panels, stages, strict=True):
        epochs = [epoch for epoch in history if epoch["stage"] == stage]
        for key, (label, colour) in _CURVES.items():
            if key in history[0]:
                points = [epoch["epoch"] for epoch in epochs], [epoch.get(key) for epoch in epochs]
                axes.plot(*points, marker=".", color=colour, label=label)
        axes.set(title=stage.capitalize(), xlabel="Epoch")
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        axes.grid(color="#dde1e8")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(loss_name)
    panels[0].legend(frameon=False)
    return render_png(figure)
