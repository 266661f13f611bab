"""The search for settings that meet every deadline and leave most CPU to the rest."""
