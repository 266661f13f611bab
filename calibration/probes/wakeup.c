/* A timer's expiry to the first instruction of the thread that slept on it.
   Further arguments: INTERVAL_NS, and BUSY (1 keeps the core from going idle). */
#include "probe.h"

static void *keep_busy(void *unused)
{
    struct sched_param none = {0};
    pthread_setschedparam(pthread_self(), SCHED_IDLE, &none);
    prctl(PR_SET_NAME, "hyperlag-busy");
    for (;;)
        __asm__ volatile("");
    return unused;
}

int main(int count, char **words)
{
    struct options options = begin(count, words, 2);
    int64_t interval = atoll(words[5]), taken = 0, overrun = 0, warmup = 0;
    int64_t *samples = allocate(options.duration / interval + 1, sizeof *samples);
    if (atoi(words[6])) {
        schedule(0, -1); /* or the spinner would start at our priority */
        spawn(keep_busy, NULL);
        schedule(options.priority, -1);
    }
    prctl(PR_SET_NAME, "hyperlag-wakeup"); /* a trace picks our wake-ups by this name */
    int64_t due = now_ns() + interval, start = due + options.warmup;
    while (due < start + options.duration) {
        sleep_until(due);
        int64_t latency = now_ns() - due;
        /* Expiries that passed during a stall are dropped, or one stall would count many times. */
        int64_t passed = latency / interval;
        if (due < start) {
            warmup++;
        } else {
            samples[taken++] = latency;
            overrun += passed;
        }
        due += (passed + 1) * interval;
    }
    print_samples("samples", samples, taken);
    print_value("overrun", overrun);
    print_value("warmup", warmup);
    return 0;
}
