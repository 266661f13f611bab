"""Measured data: samples, histograms, summaries, intervals and the run format."""
