"""The CPU time that a search may take, in this process and in its workers together."""

import time
from collections.abc import Callable


class OutOfTimeError(Exception):
    pass


class CpuLimit:
    def __init__(
        self,
        seconds: float,
        on_test: Callable[[float], None] | None = None,
        within: "CpuLimit | None" = None,
    ) -> None:
        """`on_test` gets the seconds that are left. It ends no later than `within` does."""
        self.seconds = min(seconds, within.left) if within else seconds
        self.on_test, self.within = on_test, within
        self._started = time.process_time()

    @property
    def used(self) -> float:
        return time.process_time() - self._started

    @property
    def left(self) -> float:
        return self.seconds - self.used

    def charge(self, seconds: float) -> None:
        """For work that another process did."""
        self._started -= seconds
        if self.within:
            self.within.charge(seconds)

    def part(self, share: float) -> "CpuLimit":
        """Of what is left."""
        return CpuLimit(share * self.left, within=self)

    def begin_test(self) -> None:
        left = self.left
        if self.on_test is not None:
            self.on_test(left)
        if left < 0:
            raise OutOfTimeError
