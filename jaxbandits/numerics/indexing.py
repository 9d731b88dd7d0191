"""Reading arrays at traced positions, where JAX would clip a bad one without a word."""

from jax import Array


def take(array: Array, index: Array) -> Array:
    """array[index]; NaN where an index is negative or too large."""
    return array.at[index].get(mode="fill", wrap_negative_indices=False)


def take_clipped(array: Array, index: Array) -> Array:
    """array[index], for an index whose validity is checked elsewhere. It is the cheaper of the two."""
    return array.at[index].get(mode="clip", wrap_negative_indices=False)
