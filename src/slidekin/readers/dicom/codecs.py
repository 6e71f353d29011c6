"""pydicom decoders that use imagecodecs, whose JPEG codecs have permissive licences.

The module implements the pydicom plugin interface. It registers on private ``Decoder`` instances,
so the global decoders of pydicom are unchanged.
"""

from functools import cache

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import Decoder, DecodeRunner, get_decoder

_SYNTAXES = {
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
}


@cache
def get_frame_decoder(syntax: uid.UID) -> Decoder:
    if not is_available(syntax):
        return get_decoder(syntax)
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (__name__, "decode_frame"))
    return decoder


def is_available(syntax: str) -> bool:
    return syntax in _SYNTAXES


def decode_frame(stream: bytes, runner: DecodeRunner) -> bytes:
    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        samples = imagecodecs.jpeg2k_decode(stream)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(stream)
    else:
        # PhotometricInterpretation gives the colour space, so the codec must not convert it.
        colour_space = "RGB" if runner.samples_per_pixel == 3 else None
        samples = imagecodecs.jpeg8_decode(
            stream, colorspace=colour_space, outcolorspace=colour_space
        )
    runner.set_option("planar_configuration", 0)
    return samples.astype(runner.pixel_dtype, copy=False).tobytes()
