"""The SimPy reference model: `processes` is the model, and `setup` fills it from a scenario."""
