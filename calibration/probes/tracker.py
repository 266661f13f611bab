"""Tracks a red object, timing capture, processing and drawing apart.

It runs on the target with only OpenCV and NumPy, under Python 3.7 or later. Its one argument is
a JSON object of options, and it prints one JSON object of times in nanoseconds.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from typing import Any, NoReturn

UNSUPPORTED = 77
PRIORITY_REFUSED = 78
CLIP_FRAMES = 10
TURN_FRAMES = 10


def leave(status: int, message: str) -> NoReturn:
    sys.stderr.write(message + "\n")
    sys.exit(status)


try:
    import cv2
    import numpy as np
except ImportError:
    leave(UNSUPPORTED, "this Python lacks OpenCV; install python3-opencv on the target")


def blob_centre(index: int, width: int, height: int) -> tuple[int, int]:
    """Where the generated clip has its red disc."""
    angle = 2 * np.pi * index / CLIP_FRAMES
    return int(width * (0.5 + 0.3 * np.cos(angle))), int(height * (0.5 + 0.3 * np.sin(angle)))


def generated_frames(width: int, height: int) -> list[Any]:
    """A red disc circling over a noisy gradient, with a green disc and a red speck as decoys."""
    ramp = np.linspace(60, 160, width)[None, :, None] * np.array([1.0, 0.9, 0.7])
    noise = np.random.RandomState(1).normal(0, 4, (height, width, 3))
    background = np.clip(ramp + noise, 0, 255).astype(np.uint8)
    cv2.circle(background, (width // 2, height // 2), height // 8, (40, 200, 40), -1)
    cv2.circle(background, (width // 20, height // 20), height // 40, (30, 30, 220), -1)
    frames = [background.copy() for _ in range(CLIP_FRAMES)]
    for index, frame in enumerate(frames):
        cv2.circle(frame, blob_centre(index, width, height), height // 10, (30, 30, 220), -1)
    return frames


def file_frames(path: str, width: int, height: int, most: int) -> list[Any]:
    video = cv2.VideoCapture(path)
    frames: list[Any] = []
    while len(frames) < most:
        read, frame = video.read()
        if not read:
            break
        frames.append(cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA))
    if not frames:
        leave(UNSUPPORTED, "OpenCV reads no frame from the video; convert it to MJPEG or MPEG-4")
    return frames


class Clip:
    """Frames held as JPEG, so that capture is the decoding that an MJPEG camera would need."""

    def __init__(self, frames: list[Any]) -> None:
        self.encoded = [cv2.imencode(".jpg", frame)[1] for frame in frames]
        self.position = -1

    def grab(self) -> bool:
        self.position = (self.position + 1) % len(self.encoded)
        return True

    def retrieve(self) -> tuple[bool, Any]:
        return True, cv2.imdecode(self.encoded[self.position], cv2.IMREAD_COLOR)


def open_source(options: dict[str, Any], width: int, height: int) -> Any:
    """Something with OpenCV's grab and retrieve; None if the camera lacks the resolution."""
    if options["kind"] == "generated":
        return Clip(generated_frames(width, height))
    if options["kind"] == "file":
        return Clip(file_frames(options["path"], width, height, min(options["frames"], 100)))
    camera = cv2.VideoCapture(options["path"], cv2.CAP_V4L2)
    if not camera.isOpened():
        leave(UNSUPPORTED, "the camera cannot be opened; check the device and the group video")
    wanted = {cv2.CAP_PROP_FRAME_WIDTH: width, cv2.CAP_PROP_FRAME_HEIGHT: height}
    for key, value in wanted.items():
        camera.set(key, value)
    return camera if all(camera.get(key) == value for key, value in wanted.items()) else None


def find_blob(frame: Any) -> tuple[int, ...] | None:
    """Left, top, width and height of the largest red region."""
    hsv = cv2.cvtColor(frame, cv2.COLOR_BGR2HSV)
    # Red lies at both ends of the hue circle.
    ends = (((0, 120, 70), (10, 255, 255)), ((170, 120, 70), (180, 255, 255)))
    low, high = (cv2.inRange(hsv, np.array(least), np.array(most)) for least, most in ends)
    count, _, regions, _ = cv2.connectedComponentsWithStats(cv2.bitwise_or(low, high))
    if count < 2:
        return None
    largest = 1 + int(np.argmax(regions[1:, cv2.CC_STAT_AREA]))
    return tuple(int(side) for side in regions[largest, :4])


def draw(frame: Any, blob: tuple[int, ...] | None, display: bool) -> None:
    if blob is not None:
        left, top, width, height = blob
        cv2.rectangle(frame, (left, top), (left + width, top + height), (0, 255, 255), 2)
    if display:
        cv2.imshow("hyperlag", frame)
        cv2.waitKey(1)


def track(source: Any, display: bool) -> list[int]:
    """One turn: nanoseconds of waiting, capture, processing and drawing; and 1 if it found red."""
    marks = [time.monotonic_ns()]
    grabbed = source.grab()
    marks.append(time.monotonic_ns())
    read, frame = source.retrieve()
    marks.append(time.monotonic_ns())
    if not (grabbed and read):
        leave(1, "the camera stopped giving frames")
    blob = find_blob(frame)
    marks.append(time.monotonic_ns())
    draw(frame, blob, display)
    marks.append(time.monotonic_ns())
    return [marks[index + 1] - marks[index] for index in range(4)] + [int(blob is not None)]


def schedule(priority: int | None, core: int | None) -> None:
    if core is not None:
        os.sched_setaffinity(0, {core})
    try:
        if priority:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
    except PermissionError:
        leave(PRIORITY_REFUSED, "SCHED_FIFO is refused; run as root, or raise `ulimit -r`")


def main(options: dict[str, Any]) -> None:
    signal.alarm(options["seconds"])
    cv2.setNumThreads(1)
    opened = {f"{w}x{h}": open_source(options, w, h) for w, h in options["resolutions"]}
    sources = {name: source for name, source in opened.items() if source is not None}
    schedule(options["priority"], options["core"])
    for source in sources.values():
        for _ in range(options["discard"]):
            track(source, options["display"])
    os.write(1, b"hyperlag-is-ready\n")
    turns: dict[str, list[list[int]]] = {name: [] for name in sources}
    # The resolutions take turns, so that a slow spell of the machine falls on all alike.
    for done in range(0, options["frames"], TURN_FRAMES):
        for name, source in sources.items():
            count = min(TURN_FRAMES, options["frames"] - done)
            turns[name] += [track(source, options["display"]) for _ in range(count)]
    json.dump({"opencv": cv2.__version__, "turns": turns}, sys.stdout)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
