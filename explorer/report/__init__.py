"""A run as one HTML file that works offline."""

from explorer.report.page import write_report

__all__ = ["write_report"]
