"""One reader per measurement format. `read_measurements` picks among them by content."""

from hyperlag.calibration.readers.formats import read_measurements

__all__ = ["read_measurements"]
