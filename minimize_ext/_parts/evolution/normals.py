"""Standard normal numbers that depend on a seed and a position alone, drawn where they are used."""

from math import pi

from ..arrays import Array, Space

# SplitMix64 (Steele, Lea and Flood 2014), with its constants as signed integers, which wrap.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1)
# A uniform number has as many bits as float32 holds.
_BITS = 24


def normals(space: Space, seed: int, position: int, rows: int) -> Array:
    """`rows` vectors of the space. To rounding, they are the same on every device."""
    xp, first = space.xp, (seed * 0x2545F4914F6CDD1D + position * 2**36) % 2**62
    bits = (xp.arange(rows * space.n, dtype=xp.int64, device=space.device) + first) * _GOLDEN
    for shift, factor in _ROUNDS:
        bits = (bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))) * factor
    u, v = (
        (xp.astype((bits >> shift) & (2**_BITS - 1), space.dtype) + 1) * 2.0**-_BITS
        for shift in (0, 32)
    )
    return xp.reshape(xp.sqrt(-2 * xp.log(u)) * xp.cos(2 * pi * v), (rows, space.n))  # Box-Muller
