"""The two ways in which a call can fail."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in the caller's input. The message names the cause and quotes the value."""


class SimulationError(RuntimeError):
    """A run turned non-finite, so the study stopped."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one as a hint."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {what} {name!r}. {hint}")
