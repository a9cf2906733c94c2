"""The random bits of spec.py in torch. Its int64 products wrap to the same low bits as uint64's."""

from torch import Tensor

from . import spec

LOW_32 = 0xFFFFFFFF


def shift_right(bits: Tensor, by: int) -> Tensor:
    return (bits >> by) & ((1 << (64 - by)) - 1)


def random_bits(key: int, index: Tensor) -> Tensor:
    bits = index * _signed(spec.GOLDEN) + key
    bits = (bits ^ shift_right(bits, 30)) * _signed(spec.MIX_1)
    bits = (bits ^ shift_right(bits, 27)) * _signed(spec.MIX_2)
    return bits ^ shift_right(bits, 31)


def uniform(key: int, counters: Tensor, stream: int, bound: Tensor | int) -> Tensor:
    """floor(random / 2**64 * bound), in halves so that nothing overflows for bound < 2**31."""
    bits = random_bits(key, counters * spec.STREAMS + stream)
    return (shift_right(bits, 32) * bound + ((bits & LOW_32) * bound >> 32)) >> 32


def scale(bits: Tensor, bound: Tensor) -> Tensor:
    """floor(bits / 2**64 * bound), by long multiplication."""
    high, low = shift_right(bits, 32), bits & LOW_32
    first = high * (bound & LOW_32) + shift_right(low * (bound & LOW_32), 32)
    second = low * (bound >> 32) + (first & LOW_32)
    return high * (bound >> 32) + shift_right(first, 32) + shift_right(second, 32)


def _signed(constant: int) -> int:
    return constant - (constant >> 63 << 64)
