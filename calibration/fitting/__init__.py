"""From runs to a profile: `calibrate.calibrate` is the entry point."""
