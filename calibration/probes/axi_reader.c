/* Linux's side of the AXI bench: start the pulses, and read the captured latencies through UIO.
   Arguments after the usual ones: CAPTURE_DEVICE PULSES_DEVICE INTERVAL_CLOCKS INTERVAL_NS COUNT. */
#include "probe.h"

#include <fcntl.h>
#include <signal.h>

#include "axi.h"

static volatile sig_atomic_t stopping;

static void stop(int number)
{
    stopping = number;
}

static uintptr_t map_timer(const char *path)
{
    int file = open(path, O_RDWR | O_SYNC);
    void *page = file < 0 ? MAP_FAILED
                          : mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (page == MAP_FAILED)
        quit(UNSUPPORTED, "cannot map a timer's UIO device", "check its name, and run as root");
    return (uintptr_t)page;
}

/* The best of a few short counts: one that was preempted at either end spans more time. */
static int64_t clock_hz(uintptr_t timer)
{
    int64_t rate = 0, least_doubt = INT64_MAX;
    for (int attempt = 0; attempt < 5; attempt++) {
        int64_t before = now_ns();
        uint32_t first = mmio_read(timer + TIMER_COUNT);
        int64_t doubt = now_ns() - before;
        sleep_until(before + SECOND / 50);
        int64_t later = now_ns();
        uint32_t clocks = mmio_read(timer + TIMER_COUNT) - first;
        doubt += now_ns() - later;
        if (doubt < least_doubt) {
            least_doubt = doubt;
            rate = clocks * SECOND / (later - before);
        }
    }
    return rate;
}

/* Sleeping between looks leaves the cores to the load; the timer holds its values meanwhile. */
static bool await_capture(uintptr_t timer, int64_t interval)
{
    int64_t limit = now_ns() + 4 * interval + 2 * SECOND;
    while (!axi_captured(timer, 0) || !axi_captured(timer, 1)) {
        if (stopping || now_ns() > limit)
            return false;
        sleep_until(now_ns() + interval / 4);
    }
    return true;
}

int main(int count, char **words)
{
    struct options options = begin(count, words, 5);
    uintptr_t capture = map_timer(words[5]), pulses = map_timer(words[6]);
    int64_t interval = atoll(words[8]), wanted = atoll(words[9]), taken = 0, unpaired = 0;
    int64_t *samples = allocate(wanted, sizeof *samples);
    /* The pulses would outlive this process, so every way out goes past the lines that stop them. */
    const int endings[] = {SIGALRM, SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        signal(endings[i], stop);

    axi_capture_start(capture);
    int64_t rate = clock_hz(capture);
    axi_pulses_start(pulses, (uint32_t)atoll(words[7]));
    for (int64_t start = now_ns() + options.warmup; taken < wanted;) {
        bool warm = now_ns() >= start;
        axi_capture_arm(capture);
        if (!await_capture(capture, interval))
            break;
        int32_t clocks = axi_capture_take(capture);
        if (clocks < 0)
            unpaired += warm;
        else if (warm)
            samples[taken++] = clocks;
        if (stopping)
            break;
    }
    print_value("raised", axi_captured(capture, 0));
    print_value("stopped", stopping);
    axi_control_both(pulses, EVENT);
    axi_control_both(capture, EVENT);
    print_value("hz", rate);
    print_value("unpaired", unpaired);
    print_samples("clocks", samples, taken);
    return 0;
}
