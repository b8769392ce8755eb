"""Pairing's curve arithmetic, done by libsodium. The same in pure Python takes a twelfth of a simulation."""

from contextlib import contextmanager
from unittest.mock import patch

from nacl import bindings as sodium
from spake2 import ed25519_basic as curve

_slow_multiply = curve.ElementOfUnknownGroup.scalarmult


def multiply(element, factor):
    point, factor_in_group = element.to_bytes(), factor % curve.L
    if not sodium.crypto_core_ed25519_is_valid_point(point):
        return _slow_multiply(element, factor)
    if not factor_in_group:
        return curve.Zero
    product = sodium.crypto_scalarmult_ed25519_noclamp(curve.scalar_to_bytes(factor_in_group), point)
    return type(element)(curve.xform_affine_to_extended(curve.decodepoint(product)))


@contextmanager
def quick_curve():
    with (
        patch.object(curve.Element, "scalarmult", multiply),
        patch.object(curve.ElementOfUnknownGroup, "scalarmult", multiply),
    ):
        yield
