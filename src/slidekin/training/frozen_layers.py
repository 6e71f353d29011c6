"""Splitting of a network, so that its frozen layers need not run in every epoch."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from slidekin.encoders.architectures import TrainedModel


class _StopForward(Exception):
    """Ends a forward pass early. ``args[0]`` is the input of the layer that raised it."""


class FrozenBackbone:
    """Freezes ``body`` except the last layers, which hold ``tuned_fraction`` of the parameters.

    ``forward(images)`` returns the body's pooled output. If ``is_split``, that equals
    ``run_trainable_layers(run_frozen_layers(images))``. timm models have no common way to start at
    an inner layer, so ``run_trainable_layers`` runs a full pass in which each frozen layer returns
    its recorded output for one probe image. ``probes`` is a batch of two different images.
    """

    def __init__(
        self,
        body: nn.Module,
        forward: Callable[[Tensor], Tensor],
        probes: Tensor,
        tuned_fraction: float,
    ) -> None:
        self._forward, self._probe = forward, probes[:1]
        self._frozen_outputs = _record_outputs(body, lambda: forward(self._probe))
        min_count = tuned_fraction * sum(map(_count_parameters, self._frozen_outputs))
        trainable_layers: list[nn.Module] = []
        while self._frozen_outputs and sum(map(_count_parameters, trainable_layers)) < min_count:
            trainable_layers.append(self._frozen_outputs.popitem()[0])
        body.requires_grad_(tuned_fraction == 1)
        for layer in trainable_layers:
            layer.requires_grad_(True)
        self._first_trainable = trainable_layers[-1] if trainable_layers else None
        self.is_split = (
            tuned_fraction < 1 and bool(self._frozen_outputs) and self._verify_split(probes)
        )

    def run_frozen_layers(self, images: Tensor) -> Tensor:
        """Return the first trainable layer's input, of shape (len(images), view_count, ...)."""

        def stop_forward(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            raise _StopForward(inputs[0])

        with ExitStack() as hooks:
            if self._first_trainable is not None:
                hooks.enter_context(self._first_trainable.register_forward_pre_hook(stop_forward))
            try:
                activations = self._forward(images)
            except _StopForward as stop:
                activations = stop.args[0]
        return activations.unflatten(0, (len(images), -1))

    def run_trainable_layers(self, activations: Tensor) -> Tensor:
        """Return the pooled output for ``activations`` from ``run_frozen_layers``."""
        activations = activations.flatten(0, 1)
        if self._first_trainable is None:
            return activations
        if activations.ndim == 4:
            activations = activations.contiguous(memory_format=torch.channels_last)
        with ExitStack() as patches:
            for layer, output in self._frozen_outputs.items():
                layer.forward = _create_constant_function(output)
                patches.callback(delattr, layer, "forward")
            patches.enter_context(
                self._first_trainable.register_forward_pre_hook(
                    lambda _, inputs: (activations, *inputs[1:])
                )
            )
            return self._forward(self._probe)

    def _verify_split(self, probes: Tensor) -> bool:
        """Return False if splitting changes the output, as when a skip connection crosses it."""
        try:
            actual = self.run_trainable_layers(self.run_frozen_layers(probes))
            expected = self._forward(probes)
        except RuntimeError, IndexError, AttributeError:
            return False
        tolerance = expected.norm() / 1e3
        return actual.shape == expected.shape and bool((actual - expected).norm() <= tolerance)


def _create_constant_function[T](value: T) -> Callable[..., T]:
    return lambda *_, **__: value


def _record_outputs(body: nn.Module, forward: Callable[[], object]) -> dict[nn.Module, object]:
    """Return the output of each layer that ``forward`` calls exactly once, in call order."""
    calls: list[tuple[nn.Module, object]] = []

    def record_call(layer: nn.Module, _: object, output: object) -> None:
        calls.append((layer, output))

    with ExitStack() as hooks:
        for layer in _iterate_layers(body):
            hooks.enter_context(layer.register_forward_hook(record_call))
        forward()
    call_counts = Counter(layer for layer, _ in calls)
    return {layer: output for layer, output in calls if call_counts[layer] == 1}


def _iterate_layers(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the children of ``module``, flattening sequential containers."""
    for child in module.children():
        is_container = isinstance(child, nn.Sequential | nn.ModuleList)
        if (is_container or isinstance(module, TrainedModel)) and list(child.children()):
            yield from _iterate_layers(child)
        else:
            yield child


def _count_parameters(layer: nn.Module) -> int:
    return sum(parameter.numel() for parameter in layer.parameters())
