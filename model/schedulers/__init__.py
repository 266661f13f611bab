"""One description for each scheduler: `base` says what it holds, and `table` lists them.

Descriptions import their policies on first use, so the analysis never loads the machine.
"""
