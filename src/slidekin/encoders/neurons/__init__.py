"""The morphometry encoder for neuron skeletons."""

from slidekin.core.registry import RegistryEntry

METHODS: tuple[RegistryEntry, ...] = (
    RegistryEntry(
        "morphometry",
        "A neuron's morphometrics, moments and cable distribution; the default for SWC files",
        "slidekin.encoders.neurons.morphometry:Morphometry",
    ),
)
