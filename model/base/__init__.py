"""Times, errors, files and distributions: what every other part builds on."""
