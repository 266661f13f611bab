"""The OpenCV workload of Guthrie's MinnowBoard thesis: red-blob tracking at many resolutions."""

import json
import math
import os
import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from hyperlag.calibration.harness.power import PowerReading
from hyperlag.calibration.harness.probe import Probe, ProbeReading, Repetition
from hyperlag.calibration.harness.shell import READY, SOURCES, Unsupported
from hyperlag.model.measurements.runs import Series

THESIS_RESOLUTIONS = (
    *("160x120", "176x144", "320x176", "320x240", "352x288", "432x240", "544x288", "640x360"),
    *("640x480", "752x416", "800x448", "800x600", "864x480", "960x720", "1024x576", "1184x656"),
    "1280x720",
)
_FIRST_CAMERA = "/dev/video0"
_SLOWEST_SECONDS_PER_MEGAPIXEL = 3
_NOTES = {
    "generated": "the frames are a generated clip, not a camera's; capture is JPEG decoding",
    "file": "the frames are a video's first, scaled beforehand; capture is JPEG decoding",
    "camera": "capture excludes the wait for a frame; the frame time includes it",
}


def frame_size(resolution: str) -> tuple[int, int]:
    width, height = resolution.split("x")
    return int(width), int(height)


def _tidy_resolution(text: str) -> str:
    match = re.fullmatch(r"\s*([0-9]{2,4})\s*[xX×]\s*([0-9]{2,4})\s*", text)
    if match is None or not all(16 <= int(side) <= 8192 for side in match.groups()):
        raise ValueError('write a resolution like "640x480", with sides of 16 to 8192')
    return f"{int(match[1])}x{int(match[2])}"


class CameraProbe(Probe):
    """Tracks a red blob in each frame. It runs for its `frames`, whatever the plan's duration."""

    meters_itself = True
    source: str = "auto"
    """A V4L2 device on the target, a video file here, "generated", or "auto": the first camera
    if there is one, else generated."""
    resolutions: tuple[Annotated[str, AfterValidator(_tidy_resolution)], ...] = Field(
        default=THESIS_RESOLUTIONS, min_length=1, max_length=64
    )
    """A list like ["640x480"]; by default the 17 of Guthrie's MinnowBoard thesis."""
    frames: int = Field(default=490, ge=1, le=100_000)
    """At each resolution, after the `discard` that warm up."""
    discard: int = Field(default=10, ge=0, le=10_000)
    """Frames that only warm up."""
    display: bool = False
    """Show each frame, as the thesis did. It needs a screen and an OpenCV that can use it."""
    python: str | None = None
    """On the target. Default: this interpreter locally, python3 elsewhere."""

    @field_validator("source")
    @classmethod
    def _check_source(cls, source: str, info: ValidationInfo) -> str:
        if (word := source.strip().casefold()) in ("auto", "generated"):
            return word
        video = Path((info.context or {}).get("folder", "."), source)
        if not source.startswith("/dev/") and not os.path.isfile(video):  # noqa: PTH113
            raise ValueError(f'{video} is not a file; give a video, "/dev/videoN" or "generated"')
        return source

    def longest_seconds(self, duration_ns: int, warmup_ns: int) -> float:
        megapixels = sum(math.prod(frame_size(resolution)) for resolution in self.resolutions) / 1e6
        turn = megapixels * _SLOWEST_SECONDS_PER_MEGAPIXEL + 0.2 * len(self.resolutions)
        return (self.frames + self.discard) * turn + 120

    def measure(self, trial: Repetition) -> ProbeReading:
        kind, path = self._locate(trial)
        resolutions = list(dict.fromkeys(self.resolutions))
        # A camera has one resolution at a time, and a meter is too slow to follow their turns.
        apart = kind == "camera" or (trial.meter is not None and trial.meter.works(trial.shell))
        batches = [[resolution] for resolution in resolutions] if apart else [resolutions]
        series: dict[str, Series] = {}
        provenance: dict[str, str] = {}
        notes, found = [_NOTES[kind]], []
        for batch in batches[:: 1 if trial.repeat % 2 else -1]:
            output, power = self._track(trial, kind, path, batch)
            provenance |= {"opencv": output["opencv"]} | power.provenance
            notes += power.notes
            for resolution, turns in output["turns"].items():
                series |= _series(resolution, np.array(turns), power.watts)
                found += [turn[-1] for turn in turns]
        if not series:
            raise Unsupported("the camera has none of these resolutions; list its own in the plan")
        if not all(found):
            notes.append(f"a red object was found in {sum(found)} of {len(found)} frames")
        lacking = [name for name in resolutions if f"{name}/time" not in series]
        return ProbeReading(
            series,
            conditions={"source": kind},
            provenance=provenance,
            notes=tuple(dict.fromkeys(notes)),
            skipped={f"the camera lacks {name}": self.frames for name in lacking},
        )

    def _locate(self, trial: Repetition) -> tuple[str, str]:
        """The kind of source, and its path on the target."""
        attached = ["test", "-c", _FIRST_CAMERA]
        if self.source == "auto" and not trial.shell.run(attached, check=False).status:
            return "camera", _FIRST_CAMERA
        if self.source in ("auto", "generated"):
            return "generated", ""
        if self.source.startswith("/dev/"):
            return "camera", self.source
        video = trial.folder / self.source
        return "file", trial.shell.put("video", video.read_bytes()) if trial.shell.prefix else str(
            video
        )

    def _track(
        self, trial: Repetition, kind: str, path: str, resolutions: list[str]
    ) -> tuple[dict[str, Any], PowerReading]:
        shell, seconds = trial.shell, self.longest_seconds(0, 0)
        python = self.python or ("python3" if shell.prefix else sys.executable)
        if not shell.has(python):
            raise Unsupported(
                f"it needs {python} with OpenCV; install python3-opencv on the target"
            )
        options = self.model_dump(include={"frames", "discard", "display"}) | {
            "kind": kind,
            "path": path,
            "resolutions": [frame_size(resolution) for resolution in resolutions],
            "priority": trial.priority,
            "core": trial.core,
            "seconds": math.ceil(seconds),
        }
        tracker = shell.put("tracker.py", (SOURCES / "tracker.py").read_bytes())
        command = [python, tracker, json.dumps(options)]
        with shell.start(command, seconds) as process:
            process.await_output(READY, seconds)
            meter = trial.meter and trial.meter.measuring(shell, trial.folder, seconds)
            with meter or nullcontext(PowerReading()) as power:
                result = shell.check_status(command, process.wait())
        return json.loads(result.text.splitlines()[-1]), power


def _series(resolution: str, turns: Any, watts: float | None) -> dict[str, Series]:
    """`turns` has a row for each frame, as probes/tracker.py gives it."""
    conditions = {"pixels": math.prod(frame_size(resolution))}
    columns = {
        "capture": turns[:, 1],
        "processing": turns[:, 2],
        "drawing": turns[:, 3],
        "time": turns[:, :4].sum(axis=1),
    }
    return {
        f"{resolution}/{part}": Series.from_samples(
            samples,
            quantity=f"frame_{part}",
            conditions=conditions,
            power_watts=watts if part == "time" else None,
        )
        for part, samples in columns.items()
    }
