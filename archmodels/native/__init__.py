"""Runs elementwise tensor functions as compiled loops on a CPU, with the same operations in the same order."""

from archmodels.native.calls import elementwise, first_least
from archmodels.native.library import CompileUnavailable
from archmodels.native.source import INDEX_MASK

__all__ = ["INDEX_MASK", "CompileUnavailable", "elementwise", "first_least"]
