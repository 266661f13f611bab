"""Write every bundled profile afresh from the runs and recipes in hardware-runs/."""

from pathlib import Path

from hyperlag.calibration.fitting.bundled import recipes, refit
from hyperlag.calibration.fitting.calibrate import save_profile

PROFILES = Path(__file__).resolve().parents[1] / "hardware-runs" / "profiles"

if __name__ == "__main__":
    for name in recipes():
        save_profile(refit(name).profile, PROFILES / f"{name}.toml")
