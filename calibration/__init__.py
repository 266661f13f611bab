"""From measurements to profiles: readers, runs, fitting, tails and the harness."""
