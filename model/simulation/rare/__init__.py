"""Miss probabilities too small to count, by importance sampling on the machine itself.

`windows` says what one sample simulates, `sources` and `densities` how its draws may be changed,
and `proposal` how they are. `batches` runs windows, `sampler` makes an estimate of them, and
`estimate` covers the phasings and what the measurements leave open (`data_limits`).
"""
