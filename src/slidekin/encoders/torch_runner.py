"""A network in torch, from tiles to features: the reference for every other backend."""

import torch

from slidekin.core.errors import SlidekinError
from slidekin.core.system import disable_telemetry
from slidekin.encoders.architectures import load_model
from slidekin.encoders.networks import Network
from slidekin.encoders.pooling import POOLING_FUNCTIONS
from slidekin.encoders.weights import fetch_weights, make_recipe


class TileNetwork(torch.nn.Module):
    """Maps uint8 tiles (n, size_px, size_px, 3) to features, normalisation included."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, network: Network) -> None:
        super().__init__()
        disable_telemetry()
        file = fetch_weights(network)
        model = load_model(file, network)
        self.model, config = model, model.pretrained_cfg
        if config["input_size"][0] != 3:
            raise SlidekinError(f"{file.parent}: the model must take 3 input channels")
        _reorder_densenet_transitions(model)
        self.pool = POOLING_FUNCTIONS[network.pooling]
        self.recipe = make_recipe(network, file, config)
        self.size_px: int = self.recipe["size_px"]
        self._margin_px = (self.size_px - (network.crop_px or self.size_px)) // 2
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.recipe[name]).view(1, 3, 1, 1))
        self.eval()
        self._check_runs(network)

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        if margin_px := self._margin_px:
            tiles = tiles[:, margin_px:-margin_px, margin_px:-margin_px]
        return self.pool(self.model, (tiles.permute(0, 3, 1, 2).float() - self.mean) / self.std)

    def _check_runs(self, network: Network) -> None:
        """Raise unless the model takes the input size and has the pooling that were asked for."""
        failure = f"{network.weights} cannot run on tiles of {self.size_px} px"
        # A vision transformer would ignore the pixels after its last whole patch.
        input_px, patch_px = network.crop_px or self.size_px, _get_patch_px(self.model)
        if input_px % patch_px and input_px != self.model.pretrained_cfg["input_size"][-1]:
            raise SlidekinError(f"{failure}: the size must be a multiple of {patch_px}")
        try:
            with torch.no_grad():
                self(torch.zeros((1, self.size_px, self.size_px, 3), dtype=torch.uint8))
        except (RuntimeError, AssertionError, ValueError, TypeError, AttributeError) as error:
            raise SlidekinError(f"{failure} with the pooling {network.pooling}: {error}") from error


def _get_patch_px(model: torch.nn.Module) -> int:
    """Return the size of a vision transformer's patches, or 1 for any other model."""
    size = getattr(getattr(model, "patch_embed", model), "patch_size", None)
    if not size or not hasattr(model, "num_prefix_tokens"):
        return 1
    return size if isinstance(size, int) else size[0]


def _reorder_densenet_transitions(model: torch.nn.Module) -> None:
    """Move the average pooling of each transition before its 1x1 convolution.

    They commute, so this gives the same values and saves 8% of DenseNet-121's arithmetic.
    """
    from timm.models.densenet import DenseTransition

    for layer in list(model.modules()):
        if isinstance(layer, DenseTransition) and isinstance(layer.pool, torch.nn.AvgPool2d):
            # Registering it again makes it the last child, with its parameter's name unchanged.
            convolution = layer.conv
            del layer.conv
            layer.conv = convolution
