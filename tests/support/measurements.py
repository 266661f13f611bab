"""A small file of each format, written for these tests, and ways to mangle it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Example:
    text: str
    format: str
    figures: dict
    """Count, minimum, mean and maximum in nanoseconds, by series; worked out by hand."""
    unit: str | None = None


def figures_of(run):
    return {
        name: (s.stats.count, s.stats.min, s.stats.mean and round(s.stats.mean, 3), s.stats.max)
        for name, s in run.series.items()
    }


def summary_line(thread, process, count, least, mean, most, width=5):
    return (
        f"T:{thread:2} ({process:5}) P:80 I:250 C:{count:7} "
        f"Min:{least:7} Act:{mean:{width}} Avg:{mean:{width}} Max:{most:8}\n"
    )


def verbose_lines(*rows):
    return "".join(f"{thread:8}:{cycle:8}:{value:8}\n" for thread, cycle, value in rows)


def trace(*events):
    """ftrace text from (microseconds, thread, event), all on one core."""
    return "".join(
        f"  CPU 0/KVM-{thread} [002] d..1. 50.{time:06}: {text}\n" for time, thread, text in events
    )


EXAMPLES = {
    "summary": Example(
        summary_line(0, 41, 900, 3, 7, 52) + summary_line(1, 42, 600, 2, 6, 31),
        "cyclictest-summary",
        {"0": (900, 3000, 7000, 52000), "1": (600, 2000, 6000, 31000)},
    ),
    "verbose": Example(
        "Max CPUs = 2\n" + verbose_lines((0, 0, 5), (0, 1, 9), (1, 0, 4), (0, 2, 13), (1, 1, 6)),
        "cyclictest-verbose",
        {"0": (3, 5000, 9000, 13000), "1": (2, 4000, 5000, 6000)},
    ),
    "histogram": Example(
        "# Histogram\n000000 000000\t000000\t000000\n000001 000003\t000000\t000003\n"
        "000002 000001\t000002\t000003\n000003 000000\t000002\t000002\n"
        "# Total: 000000004 000000004 000000008\n# Min Latencies: 00001 00002\n"
        "# Avg Latencies: 00019 00002\n# Max Latencies: 00090 00003 00090\n"
        "# Histogram Overflows: 00001 00000 00001\n",
        "cyclictest-histogram",
        {"0": (5, 1000, 19000, 90000), "1": (4, 2000, 2500, 3000)},
    ),
    "json": Example(
        '{\n"cmdline:": "cyclictest -N -i 200 -h 900",\n"sysinfo": {"nodename": "secret-host", '
        '"release": "6.1"},\n"resolution_in_ns": 1,\n"thread": {"0": {"histogram": {"700": 2, '
        '"800": 1},\n"cycles": 4, "min": 700, "max": 5000, "avg": 1800.00}}\n}\n',
        "cyclictest-json",
        {"0": (4, 700, 1800, 5000)},
    ),
    "timerlat hist": Example(
        "# RTLA timerlat histogram\n# Time unit is microseconds (us)\nIndex   IRQ-002   Thr-002\n"
        "1             3         0\n2             1         2\n7             0         1\n"
        "over:         0         1\ncount:        4         4\nmin:          1         2\n"
        "avg:          1        77\nmax:          2       300\nALL:        IRQ       Thr\n"
        "count:        4         4\nmax:          9         9\n",
        "rtla-timerlat-hist",
        {"IRQ-002": (4, 1000, 1250, 2000), "Thr-002": (4, 2000, 77750, 300000)},
    ),
    "timerlat top": Example(
        "  0 00:00:01   |    IRQ Timer Latency (ns)    |   Thread Timer Latency (ns)\n"
        "CPU COUNT      |   cur   min   avg   max |   cur   min   avg   max\n"
        "  3 #1000      |   410   300   450   900 |  2100  1800  2200  7000\n",
        "rtla-timerlat-top",
        {"IRQ-003": (1000, 300, 450, 900), "Thr-003": (1000, 1800, 2200, 7000)},
    ),
    "oslat": Example(
        "        Core:\t 1 2\n    001 (us):\t 6 8\n    002 (us):\t 1 2\n"
        "    003 (us):\t 1 0 (including overflows)\n     Maximum:\t 40 2 (us)\n",
        "oslat",
        {"1": (8, 1000, 6000, 40000), "2": (10, 1000, 1200, 2000)},
    ),
    "osnoise hist": Example(
        "# RTLA osnoise histogram\n# Time unit is microseconds (us)\n# Duration:   0 00:00:10\n"
        "Index   CPU-001   CPU-004\n2             3         0\n7             1         1\n"
        "over:         0         1\ncount:        4         2\nmin:          2         7\n"
        "avg:       3.25    203.50\nmax:          7       400\n",
        "rtla-osnoise-hist",
        {"CPU-001": (4, 2000, 3250, 7000), "CPU-004": (2, 7000, 203500, 400000)},
    ),
    "osnoise top": Example(
        "duration:   0 00:00:10 | time is in us\n"
        "CPU Period Runtime Noise % CPU Aval Max Noise Max Single HW NMI IRQ Softirq Thread\n"
        "  2 #9  8100000  900  99.98889  90  45  1  0  90  6  3\n"
        "  3 #9  8100000  0  100.00000  0  0  0  0  9  0  0\n",
        "rtla-osnoise-top",
        {"CPU-002": (20, None, None, 45000), "CPU-003": (0, None, None, None)},
    ),
    "hwlatdetect": Example(
        "hwlatdetect:  test duration 600 seconds\n   Sample window:     1000000us\n"
        "   Sample width:      250000us\nMax Latency: 90us\nSamples recorded: 2\n"
        "ts: 1700000001.000000001, inner:90, outer:12\n"
        "ts: 1700000301.000000001, inner:0, outer:20, cpu:1\n",
        "hwlatdetect",
        {"stalls": (2, 20000, 55000, 90000)},
    ),
    "xenomai": Example(
        "== Sampling period: 1000 us\nRTH|----lat min|----lat avg|----lat max|-overrun|---msw|"
        "---lat best|--lat worst\nRTD|  2.000|  3.000| 20.500|  0|  0|  2.000| 20.500\n"
        "RTD|  1.500|  4.000|  9.000|  0|  0|  1.500| 20.500\n",
        "xenomai-latency",
        {"latency": (2000, 1500, 3500, 20500)},
    ),
    "stress-ng": Example(
        "stress-ng: info:  [7] cyclic: sched SCHED_RR: 250000 ns delay, 4000 samples\n"
        "stress-ng: info:  [7] cyclic:   mean: 5100.25 ns, mode: 4000 ns\n"
        "stress-ng: info:  [7] cyclic:   min: 3000 ns, max: 2000000 ns, std.dev. 31000.10\n"
        "stress-ng: info:  [7] cyclic:   50.00%:       4100 ns\n"
        "stress-ng: info:  [7] cyclic:   95.40%:       7000 ns\n",
        "stress-ng-cyclic",
        {"cyclic": (4000, 3000, 5100.25, 2000000)},
    ),
    "perf sched latency": Example(
        "  Task   |   Runtime ms  |  Count   | Avg delay ms    | Max delay ms    |\n"
        "  a b:(2) |     9.000 ms |       40 | avg:   0.015 ms | max:   2.250 ms | max start: 1 s\n"
        "  TOTAL:  |     9.000 ms |       40 |\n",
        "perf-sched-latency",
        {"a b:(2)": (40, None, 15000, 2250000)},
    ),
    "perf sched timehist": Example(
        "  time    cpu  012  task name   prio  wait time  sch delay   run time  state\n"
        "  7.000100 [0001]       loop[31/30]   awakened: log[32/30]\n"
        "  7.000200 [0001]   s   loop[31/30]   9   5.000   0.010   0.200  S\n"
        "  7.000300 [0001]   i   <idle>   120   0.200   0.000   4.000  I\n"
        "  7.005200 [0001]   s   loop[31/30]   9   4.000   0.030   0.400  S\n",
        "perf-sched-timehist",
        {
            "loop[31/30]/delay": (2, 10000, 20000, 30000),
            "loop[31/30]/run": (2, 200000, 300000, 400000),
        },
    ),
    "jitterdebugger": Example(
        "T: 0 (  614) A: 2 C:       500 Min:         3 Avg:    3.25 Max:        10\n"
        "T: 0 (  614) A: 2 C:       900 Min:         2 Avg:    3.50 Max:       120\n",
        "jitterdebugger",
        {"2": (900, 2000, 3500, 120000)},
    ),
    "jitterdebugger json": Example(
        '{\n"version": 1,\n"cpu": {"0": {"histogram": {"3": 2, "4": 1},\n'
        '"count": 4, "min": 3, "max": 1990, "avg": 500.00}}\n}\n',
        "jitterdebugger-json",
        {"0": (4, 3000, 500000, 1990000)},
    ),
    "PX4": Example(
        "bucket [us] : events\n    1 : 0\n    2 : 6\n   10 : 2\n  100 : 0\n >100 : 0\n",
        "bucket-table",
        {"latency": (8, 2000, 4000, 10000)},
    ),
    "BCC": Example(
        "  usecs : count  distribution\n  0 -> 1 : 0 |   |\n  2 -> 3 : 3 |***|\n"
        "  4 -> 7 : 1 |*  |\n",
        "bucket-table",
        {"latency": (4, 3000, 4000, 7000)},
    ),
    "jailhouse": Example(
        "Starting the timer\nTimer fired, jitter:    900 ns, min:    900 ns, max:    900 ns\n"
        "Timer fired, jitter:   1300 ns, min:    900 ns, max:   1300 ns\n",
        "jailhouse-demo",
        {"jitter": (2, 900, 1100, 1300)},
    ),
    "tbm": Example(
        "(d2) latency (ns): max=5000 warm_max=0 min=5000 avg=5000\n"
        "(d2) latency (ns): max=5000 warm_max=2100 min=2000 avg=4625\n",
        "xen-tbm",
        {"latency": (None, 2000, None, 5000)},
    ),
    "perf kvm": Example(
        "  VM-EXIT  Samples  Samples%   Time%  Min Time  Max Time   Avg time\n\n"
        "MSR_WRITE       30    75.00%   1.00%    0.50us    4.25us   1.10us ( +-   2.00% )\n"
        "      HLT       10    25.00%  99.00%    9.00us  800.00us 300.00us ( +-   9.00% )\n",
        "perf-kvm-stat",
        {"MSR_WRITE": (30, 500, 1100, 4250), "HLT": (10, 9000, 300000, 800000)},
    ),
    "perf kvm in ns": Example(
        "Event name Samples Sample% Time (ns) Time% Max Time (ns) Min Time (ns) Mean Time (ns)\n"
        "HVC64 4 100.00% 8000 100.00% 3000 1000 2000\n",
        "perf-kvm-stat",
        {"HVC64": (4, 1000, 2000, 3000)},
    ),
    "perf stat": Example(
        " Performance counter stats for './filter' (2 runs):\n\n   # Table of individual "
        "measurements:\n   0.0100 (-0.0010) #\n   0,0120 (+0,0010) ##\n\n   # Final result:\n"
        "   0.0110 +- 0.0010 seconds time elapsed  ( +-  9.09% )\n",
        "perf-stat",
        {"./filter": (2, 10**7, 11 * 10**6, 12 * 10**6)},
    ),
    "micro-bench": Example(
        "name      total ns      avg ns\n------\nhvc    6553600.0     100.0\nlpi test skipped\n",
        "kvm-unit-tests",
        {"hvc": (None, None, 100, None)},
    ),
    "vmexit": Example(
        "cpuid 2400\ninl_from_qemu 9000\n",
        "kvm-unit-tests",
        {"cpuid": (None, None, 1200, None), "inl_from_qemu": (None, None, 4500, None)},
        "cycles@2GHz",
    ),
    "ping": Example(
        "PING a (192.0.2.9) 56(84) bytes of data.\n"
        "[17.000001] 64 bytes from 192.0.2.9: icmp_seq=1 ttl=64 time=1.25 ms\n"
        "64 bytes from 192.0.2.9: icmp_seq=1 ttl=64 time=9.00 ms (DUP!)\n"
        "64 bytes from 192.0.2.9: icmp_seq=3 ttl=64 time=0.75 ms\n"
        "3 packets transmitted, 2 received, +1 duplicates, 33% packet loss\n",
        "ping",
        {"rtt": (2, 750000, 10**6, 1250000)},
    ),
    "rt-app": Example(
        "# Policy : SCHED_FIFO priority : 10\n#idx perf run period start end slack wu_lat\n"
        "0 5 100 1000 7000 8000 880 20\n0 5 300 1010 8000 9010 -10 0\n",
        "rt-app-log",
        {
            "run": (2, 100000, 200000, 300000),
            "period": (2, 1000000, 1005000, 1010000),
            "slack": (2, -10000, 435000, 880000),
            "wu_lat": (2, 0, 10000, 20000),
        },
    ),
    "trace": Example(
        trace(
            (10, 7, "kvm_exit: vcpu 0 reason CPUID rip 0x1 info1 0x0"),
            (12, 7, "kvm_entry: vcpu 0, rip 0x3"),
            (20, 7, "kvm_exit: vcpu 0 reason CPUID rip 0x1 info1 0x0"),
            (26, 7, "kvm_entry: vcpu 0, rip 0x3"),
        ),
        "trace",
        {"CPUID": (2, 2000, 4000, 6000)},
    ),
    "table": Example(
        "sample,latency_us,note\n1,10.5,a\n2,12.25,b\n3,1000.25,c\n",
        "table",
        {"latency_us": (3, 10500, 341000, 1000250)},
    ),
    "column": Example("33\n35\n40\n", "table", {"1": (3, 330, 360, 400)}, "ticks of 10 ns"),
    "summaries": Example(
        "hypervisor,count,min_us,mean_us,p99_us,max_us\nxen,70,2,2.5,6,9\nnone,50,1,1.5,2,3\n",
        "summary-table",
        {"xen": (70, 2000, 2500, 9000), "none": (50, 1000, 1500, 3000)},
    ),
}
STORED_RUN = Path(__file__).resolve().parents[1] / "formats" / "run-1.json"

_FRAGMENTS = [
    *(bytes([byte]) for byte in b'\n\r\0\t ,;.:-#"{}[]|0\xff\x1b'),
    *(b"9" * 18, b"9" * 400, b"-5", b"1e308", b"1e999", b"nan", b"null", b"1,234", b"\n\n"),
    *("\N{SUPERSCRIPT TWO}\N{ARABIC-INDIC DIGIT THREE}".encode(), b"\\ud800", b" ms", b"\x1f\x8b"),
]


def mangle(content, random):
    """A few random cuts, copies and insertions, some from files of other formats."""
    for _ in range(random.randint(1, 4)):
        start = random.randint(0, len(content))
        end = min(start + random.choice((0, 1, 3, 10, 60, 10**6)), len(content))
        other = random.choice(list(EXAMPLES.values())).text.encode().splitlines(keepends=True)
        middle = random.choice(
            (b"", content[start:end] * 2, random.choice(other), *random.sample(_FRAGMENTS, 4))
        )
        content = content[:start] + middle + content[end:]
    return content
