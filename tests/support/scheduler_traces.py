"""Made-up scheduler traces of one core, in microseconds, and what must hold of any trace."""

import heapq
import json
import re
from collections import deque
from dataclasses import dataclass
from itertools import count

from hyperlag.calibration.traced.conversion import convert_trace
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.serialization import plain
from hyperlag.model.scenario.schema import parse_scenario


@dataclass(eq=False)
class Traced:
    name: str
    pid: int
    prio: int
    """The kernel's, so lower is more urgent."""
    cost: object = 0
    """A time, or a function of the job's number."""
    at: object = ()
    line: str = "arch_timer"
    wakes: object = None
    sleep: int = 0


IDLE = Traced("swapper/1", 0, 120)


def trace(*threads, handler=0, until=10**9):
    """Under fixed priorities. A release that finds its thread at work queues without a wake-up."""
    lines, now, running = ["# tracer: nop"], 0, IDLE
    due = [(time, t.pid, t) for t in threads for time in t.at]
    heapq.heapify(due)
    jobs, numbers = {t: deque() for t in threads}, {t: count() for t in threads}

    def emit(flags, text):
        name = running.name if running.pid else "<idle>"
        lines.append(f"{name:>16}-{running.pid:<7} [001] {flags} {500 + now / 1e6:12.6f}: {text}")

    def release(t, flags):
        if not jobs[t] and t is not running:
            emit(flags, f"sched_waking: comm={t.name} pid={t.pid} prio={t.prio} target_cpu=001")
        jobs[t].append(t.cost(next(numbers[t])) if callable(t.cost) else t.cost)

    while now < until and (due or running.pid):
        step = max(
            min(due[0][0] - now if due else 10**9, jobs[running][0] if running.pid else 10**9), 0
        )
        now += step
        if running.pid:
            jobs[running][0] -= step
            if not jobs[running][0]:
                jobs[running].popleft()
                if running.wakes:
                    release(running.wakes, "d..2.")
                if running.sleep:
                    heapq.heappush(due, (now + running.sleep, running.pid, running))
        while due and due[0][0] <= now:
            thread = heapq.heappop(due)[2]
            if handler:
                emit("d.h1.", f"irq_handler_entry: irq=9 name={thread.line}")
            release(thread, "d.h2.")
            if handler:
                now += handler
                emit("d.h1.", "irq_handler_exit: irq=9 ret=handled")
        best = min((t for t in threads if jobs[t]), key=lambda t: t.prio, default=IDLE)
        if best is not running:
            state = "R" if running is IDLE or jobs[running] else "S"
            emit(
                "d..2.",
                f"sched_switch: prev_comm={running.name} prev_pid={running.pid} "
                f"prev_prio={running.prio} prev_state={state} ==> next_comm={best.name} "
                f"next_pid={best.pid} next_prio={best.prio}",
            )
            running = best
    return "\n".join(lines) + "\n"


def as_trace_cmd(text):
    text = re.sub(r"(?<=\] )\S{5} ", "", text.replace("# tracer: nop", "cpus=2"))
    text = re.sub(r"(?:prev|next)_comm=(.*?) \w+_pid=(\d+) \w+_prio=(\S+)", r"\1:\2 [\3]", text)
    text = re.sub(r"comm=(.*) pid=(\d+) prio=(\S+) target_cpu=", r"\1:\2 [\3] CPU:", text)
    return text.replace("prev_state=", "")


def as_perf(text):
    text = re.sub(
        r"-(\d+) +\[001\] \S{5} +([\d.]+): ([a-z]+)_", r" \1 [001] \g<2>000: \3:\3_", text
    )
    return text.partition("\n")[2].replace("<idle>", "swapper")


def as_latency_format(text):
    return re.sub(r"\[001\] (\S{5}) +(\d+)\.(\d+):", r"1\1 \2\3us :", text)


def with_process_ids(text):
    return text.replace("[001]", "(    800) [001]")


FORMS = [str, as_trace_cmd, as_perf, as_latency_format, with_process_ids]


def pipeline(jobs=40):
    """A loop, a device's thread that wakes another, and a thread too small to matter."""
    parser = Traced("parser", 13, 69, 400)
    return trace(
        Traced("servo", 11, 19, lambda n: 200 + n % 3 * 10, range(0, 1000 * jobs, 1000)),
        Traced("irq/9-can0", 12, 49, 100, range(130, 1000 * jobs, 3100), "can0", parser),
        parser,
        Traced("kworker/1:1", 14, 120, 20, range(700, 1000 * jobs, 9000)),
        handler=5,
    )


def random_trace(random):
    """Any mix of classes, patterns and wake-ups, overloads and jobs of no length included."""
    threads = []
    for pid in range(1, random.randint(2, 6)):
        gap, slack = random.choice((1, 90, 1000, 7000)), random.choice((0, 0.1, 3))
        at = [round(gap * (n + slack * random.random())) for n in range(random.choice((0, 5, 40)))]
        prio, cost = random.choice((-1, 0, 19, 99, 120, 139)), random.choice((0, 3, 300, 20_000))
        name, line = random.choice(("a", "A", "a.b c", "0")), random.choice(("timer", "eth0", "a"))
        wakes = random.choice([None, *threads])
        threads.append(Traced(name, pid, prio, cost, at, line, wakes))
    return trace(*threads, handler=random.choice((0, 4)))


def convert_or_refuse(path):
    try:
        result, threads = convert_trace(path)
    except InputError as error:
        assert path.name in str(error) and ";" in str(error), error
        assert "(as converted)" not in str(error), error  # that would be our mistake
        return
    json.dumps(plain(threads), allow_nan=False)
    assert parse_scenario(result.text).to_document() == result.scenario.to_document()
