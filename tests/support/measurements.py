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
