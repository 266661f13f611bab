/* Shared by the Linux probes. Each keeps its samples in memory and prints them when it is done. */
#ifndef PROBE_H
#define PROBE_H
#define _GNU_SOURCE
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define SECOND INT64_C(1000000000)
#define UNSUPPORTED 77
#define PRIORITY_REFUSED 78

struct options {
    int priority; /* 0: the normal class */
    int core;     /* -1: not pinned */
    int64_t warmup, duration;
};

static inline _Noreturn void quit(int status, const char *what, const char *remedy)
{
    fprintf(stderr, "%s (%s); %s\n", what, strerror(errno), remedy);
    exit(status);
}

static inline int64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline void sleep_until(int64_t instant)
{
    struct timespec time = {instant / SECOND, instant % SECOND};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL) == EINTR)
        ;
}

/* SIGALRM kills the process at any priority, so a probe ends even if nobody is left to stop it. */
static inline void end_within(int64_t nanoseconds)
{
    alarm(nanoseconds / SECOND + 30);
}

static inline void pin(const cpu_set_t *cores)
{
    if (sched_setaffinity(0, sizeof *cores, cores))
        quit(UNSUPPORTED, "cannot pin the thread", "choose a core that this user may use");
}

/* Applies to the calling thread. */
static inline void schedule(int priority, int core)
{
    if (core >= 0) {
        cpu_set_t cores;
        CPU_ZERO(&cores);
        CPU_SET(core, &cores);
        pin(&cores);
    }
    struct sched_param parameter = {.sched_priority = priority};
    errno = pthread_setschedparam(pthread_self(), priority ? SCHED_FIFO : SCHED_OTHER, &parameter);
    if (errno)
        quit(PRIORITY_REFUSED, "SCHED_FIFO is refused", "run as root, or raise `ulimit -r`");
    /* The default slack of 50 us would pass for latency. */
    prctl(PR_SET_TIMERSLACK, 1UL);
}

/* Reads PRIORITY CORE WARMUP_NS DURATION_NS, which `extra` arguments follow. */
static inline struct options begin(int count, char **words, int extra)
{
    if (count != 5 + extra) {
        fprintf(stderr, "usage: %s PRIORITY CORE WARMUP_NS DURATION_NS and %d more\n", *words, extra);
        exit(2);
    }
    struct options options = {atoi(words[1]), atoi(words[2]), atoll(words[3]), atoll(words[4])};
    end_within(2 * (options.warmup + options.duration));
    schedule(options.priority, options.core);
    return options;
}

/* Zeroed, faulted in, and shared with forked children. */
static inline void *allocate(size_t count, size_t size)
{
    int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE;
    void *memory = mmap(NULL, (count + 1) * size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED)
        quit(UNSUPPORTED, "there is no memory for the samples", "shorten the run");
    memset(memory, 0, count * size);
    mlockall(MCL_CURRENT); /* needs a right that we can do without */
    return memory;
}

static inline pthread_t spawn(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    if ((errno = pthread_create(&thread, NULL, body, argument)))
        quit(UNSUPPORTED, "cannot start a thread", "raise the limit on processes");
    return thread;
}

static inline int ascending(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* The median time from one reading of the clock to the next. */
static inline int64_t clock_cost(void)
{
    enum { READINGS = 501 };
    int64_t costs[READINGS];
    for (int i = 0; i < READINGS; i++) {
        int64_t before = now_ns();
        costs[i] = now_ns() - before;
    }
    qsort(costs, READINGS, sizeof *costs, ascending);
    return costs[READINGS / 2];
}

/* A longer step between two readings of the clock means that the thread did not have its core. */
static inline int64_t gap_threshold(void)
{
    return 2000 + 10 * clock_cost();
}

static inline void print_value(const char *name, int64_t value)
{
    printf("%s %" PRId64 "\n", name, value);
}

static inline void print_samples(const char *name, const int64_t *samples, int64_t count)
{
    schedule(0, -1);
    alarm(0);
    fputs(name, stdout);
    for (int64_t i = 0; i < count; i++)
        printf(" %" PRId64, samples[i]);
    putchar('\n');
}

/* Takes `count` samples in short bursts spread over the run, so the core is never monopolised.
   Each burst starts with a few unrecorded ones, which warm the caches after the sleep. */
static inline int64_t sample_in_bursts(struct options options, int64_t (*take)(void),
                                       int64_t *samples, int64_t count)
{
    enum { BURST = 100, UNRECORDED = 10 };
    int64_t start = now_ns() + options.warmup, taken = 0;
    int64_t spacing = options.duration / ((count + BURST - 1) / BURST);
    for (int64_t due = start; taken < count; due += spacing) {
        int64_t earliest = now_ns() + 100000;
        if (taken && earliest > start + options.duration)
            break;
        sleep_until(due > earliest ? due : earliest);
        for (int i = 0; i < UNRECORDED; i++)
            take();
        for (int i = 0; i < BURST && taken < count; i++)
            samples[taken++] = take();
    }
    return taken;
}

#endif
