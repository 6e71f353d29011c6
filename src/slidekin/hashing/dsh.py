"""Deep supervised hashing."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

from slidekin.core.extras import require_extra
from slidekin.core.types import Arrays, Features
from slidekin.hashing import network
from slidekin.hashing.base import Hasher, Labels
from slidekin.hashing.labels import sample_labelled_rows
from slidekin.hashing.network import BATCH_SIZE, Layer
from slidekin.hashing.options import IntegerRange, RealRange

if TYPE_CHECKING:
    from torch import Tensor

_LEARNING_RATE = 1e-3
_CENTRING_ROWS = 4096


@dataclass(frozen=True, kw_only=True)
class DeepSupervisedHashing(Hasher):
    """A network trained on all pairs of a batch to give rows of one class similar codes.

    From Liu, Wang, Shan and Chen, "Deep supervised hashing for fast image retrieval" (2016). The
    loss of a same-class pair is half its squared distance d², and that of any other pair is max(0,
    2 × bits − d²) / 2. ``alpha`` weights a penalty on each output's distance from ±1. The paper
    also trains convolutions on pixels; here the encoder replaces those, and two dense layers are
    trained. The hidden layer is centred, because the pair loss is invariant to a shift of all
    outputs, which could otherwise separate classes without changing any sign.
    """

    supervised: ClassVar[bool] = True

    hidden: Annotated[int, IntegerRange(1, 4096)] = 256
    alpha: Annotated[float, RealRange(0, 10)] = 0.01
    steps: Annotated[int, IntegerRange(1, 100_000)] = 300

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        random, bits = self.create_rng(), self.requested_bits
        rows, classes = sample_labelled_rows(rows, labels, len(rows), random)

        require_extra("torch", "fitting the dsh index")
        import torch

        hidden = Layer.create_random(rows.shape[1], self.hidden, random)
        output = Layer.create_random(self.hidden, bits, random)

        def compute_hidden(batch: Features) -> Tensor:
            return hidden(torch.from_numpy(network.scale_inputs(batch))).relu()

        def compute_loss() -> Tensor:
            indices = random.integers(len(rows), size=BATCH_SIZE)
            values = compute_hidden(rows[indices])
            codes = output(values - values.mean(dim=0))
            squares = codes.square().sum(dim=1)
            pair_squares = squares[:, None] + squares - 2 * codes @ codes.T
            is_same_class = torch.from_numpy(classes[indices, None] == classes[indices])
            pair_losses = torch.where(is_same_class, pair_squares, (2 * bits - pair_squares).relu())
            quantisation_loss = (codes.abs() - 1).abs().sum(dim=1).mean()
            return pair_losses.mean() / 2 + 2 * self.alpha * quantisation_loss

        network.train_layers([hidden, output], compute_loss, self.steps, _LEARNING_RATE)
        shift = compute_hidden(rows[:_CENTRING_ROWS]).mean(dim=0) @ output.weights
        return network.export_layers(hidden, output._replace(bias=output.bias - shift))

    def project(self, state: Arrays, rows: Features) -> Features:
        return network.compute_outputs(state, rows, lambda values: values.clip(min=0))
