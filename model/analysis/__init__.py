"""The analytical model: bounds, miss probabilities and sizing. Independent of the machine."""

from hyperlag.model.analysis.results import Analysis
from hyperlag.model.analysis.run import analyze

__all__ = ["Analysis", "analyze"]
