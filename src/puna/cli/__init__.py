"""Arguments and printing. A command imports what is slow only when it runs."""

from puna.cli.app import main

__all__ = ["main"]
