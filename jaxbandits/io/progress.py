"""The progress bar of every command."""

from rich.console import Console
from rich.progress import Progress


def progress_bar(wanted: bool) -> Progress:
    """A bar that shows on standard error, and only if that is a terminal or a notebook."""
    console = Console(stderr=True)
    watched = wanted and (console.is_terminal or console.is_jupyter)
    return Progress(console=console, transient=True, disable=not watched)
