"""The `archsweep` command. Each command imports what it needs when it runs, so `--help` never waits for torch."""

from explorer.cli.app import main

__all__ = ["main"]
