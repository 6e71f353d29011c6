"""The registry of indexes, by name."""

import inspect
from collections.abc import Mapping

from slidekin.core.errors import NotFoundError, SlidekinError
from slidekin.core.protocols import Index
from slidekin.core.registry import Registry, RegistryEntry
from slidekin.core.types import METRICS
from slidekin.hashing.base import Coder

INDEXES = Registry(
    "index",
    RegistryEntry("exact", "Exact search over every tile", "slidekin.indexes.exact:ExactIndex"),
    RegistryEntry(
        "partitioned",
        "Compact codes in partitions, then exact rescoring; the default for large archives",
        "slidekin.indexes.partitioned:PartitionedIndex",
    ),
    RegistryEntry(
        "barcode",
        "Deep barcodes: one bit for each feature, by Hamming distance",
        "slidekin.indexes.barcode:BarcodeIndex",
    ),
    RegistryEntry(
        "origin",
        "A projection that discriminates between slides, to find a tissue sample's slide",
        "slidekin.indexes.origin:OriginIndex",
    ),
    RegistryEntry(
        "vocabulary",
        "A vocabulary tree with inverted files; the default for local descriptors",
        "slidekin.indexes.vocabulary:VocabularyTree",
    ),
    RegistryEntry(
        "plsa",
        "Visual words of local descriptors, pruned to those that pLSA finds meaningful",
        "slidekin.indexes.plsa:MeaningfulWords",
    ),
    RegistryEntry(
        "lsh", "Locality-sensitive hashing: random hyperplanes", "slidekin.hashing.lsh:LSH"
    ),
    RegistryEntry(
        "klsh",
        "Kernelised LSH: random hyperplanes under a Gaussian kernel",
        "slidekin.hashing.klsh:KernelLSH",
    ),
    RegistryEntry(
        "pcah", "PCA hashing: the signs of principal components", "slidekin.hashing.pcah:PCAHashing"
    ),
    RegistryEntry(
        "itq",
        "Iterative quantisation: PCA hashing with a learned rotation",
        "slidekin.hashing.itq:ITQ",
    ),
    RegistryEntry(
        "spectral",
        "Spectral hashing: low-frequency eigenfunctions along principal axes",
        "slidekin.hashing.spectral:SpectralHashing",
    ),
    RegistryEntry(
        "agh",
        "Anchor graph hashing, in one or two layers",
        "slidekin.hashing.agh:AnchorGraphHashing",
    ),
    RegistryEntry(
        "dgh",
        "Discrete graph hashing: binary codes optimised on an anchor graph",
        "slidekin.hashing.dgh:DiscreteGraphHashing",
    ),
    RegistryEntry(
        "imh",
        "Inductive manifold hashing, from an embedding of cluster centres",
        "slidekin.hashing.imh:InductiveManifoldHashing",
    ),
    RegistryEntry(
        "cagh",
        "Composite anchor graph hashing, over several feature sets",
        "slidekin.hashing.cagh:CompositeGraphHashing",
    ),
    RegistryEntry(
        "forest",
        "Hashing forest, searched by inverse lookup",
        "slidekin.hashing.forest:HashingForest",
    ),
    RegistryEntry(
        "mips",
        "Asymmetric binary coding for maximum inner product search",
        "slidekin.hashing.mips:InnerProductCoding",
    ),
    RegistryEntry(
        "dda",
        "Codes from a deep denoising autoencoder; needs the torch extra",
        "slidekin.hashing.dda:DenoisingAutoencoder",
    ),
    RegistryEntry(
        "osh",
        "Online sketching hashing: updated as sources are added",
        "slidekin.hashing.osh:OnlineSketchHashing",
    ),
    RegistryEntry(
        "ssh",
        "Semi-supervised hashing; needs labels for some tiles",
        "slidekin.hashing.ssh:SemiSupervisedHashing",
    ),
    RegistryEntry(
        "ksh", "Kernel-based supervised hashing; needs labels", "slidekin.hashing.ksh:KSH"
    ),
    RegistryEntry(
        "jksh",
        "Joint KSH, over several feature sets; needs labels",
        "slidekin.hashing.jksh:JointKSH",
    ),
    RegistryEntry(
        "sdh",
        "Supervised discrete hashing; needs labels",
        "slidekin.hashing.sdh:SupervisedDiscreteHashing",
    ),
    RegistryEntry(
        "dsh",
        "Deep supervised hashing; needs labels and the torch extra",
        "slidekin.hashing.dsh:DeepSupervisedHashing",
    ),
    RegistryEntry("pca", "Dimensionality reduction by PCA", "slidekin.hashing.pca:PCA"),
    RegistryEntry(
        "lda", "Dimensionality reduction by LDA; needs labels", "slidekin.hashing.lda:LDA"
    ),
)

LOCAL_INDEXES = ("vocabulary", "plsa")
"""The only indexes that search local descriptors."""


def make_index(
    name: str, metric: str, hints: Mapping[str, object] | None = None, /, **options: object
) -> Index:
    """Return the index ``name`` for features compared by ``metric``, ignoring None options.

    ``hints`` are default options implied by the features; those that the index lacks are ignored.
    """
    if metric not in METRICS:
        raise NotFoundError.from_unknown_name("metric", metric, METRICS)
    index_class = INDEXES.load(name)
    _validate_metric(name, metric)
    provided = {option: value for option, value in options.items() if value is not None}
    supported = inspect.signature(index_class).parameters.keys() - {"metric"}
    if unknown := provided.keys() - supported:
        raise SlidekinError(
            f"the {name} index has no option {', '.join(sorted(unknown))}; "
            f"it takes {', '.join(sorted(supported)) or 'none'}"
        )
    defaults = {option: value for option, value in (hints or {}).items() if option in supported}
    provided = defaults | provided
    if issubclass(index_class, Coder):
        from slidekin.indexes.learned import create_learned_index

        return create_learned_index(index_class(**provided), metric)
    return index_class(metric, **provided)


def _validate_metric(name: str, metric: str) -> None:
    if metric == "local" and name not in LOCAL_INDEXES:
        raise SlidekinError(
            f"the {name} index cannot search local descriptors; use the index "
            f"{' or '.join(LOCAL_INDEXES)}, or a bag of words such as the encoder bow_sift"
        )
    if metric != "local" and name in LOCAL_INDEXES:
        raise SlidekinError(
            f"the {name} index searches only local descriptors, such as the encoder sift's; "
            "use the exact index for these features"
        )
