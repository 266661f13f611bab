/* Copies memory without pause on each of some cores, until it is stopped or its time is up.
   usage: neighbours READY SECONDS MIB CORE... */
#include "probe.h"

static size_t half;
static pthread_barrier_t started;

static void *copy(void *core)
{
    schedule(0, atoi(core));
    char *from = malloc(2 * half), *to = from + half;
    if (!from)
        quit(UNSUPPORTED, "there is no memory for the load", "free some, or load fewer cores");
    memset(from, 1, 2 * half);
    pthread_barrier_wait(&started);
    for (;;) {
        /* In pieces, since a C library may send one large copy past the caches. */
        for (size_t at = 0; at < half; at += 4096) {
            memcpy(to + at, from + at, 4096);
            __asm__ volatile("" : : "r"(to) : "memory");
        }
    }
    return NULL;
}

int main(int count, char **words)
{
    if (count < 5)
        return 2;
    half = (size_t)atoi(words[3]) << 19;
    pthread_barrier_init(&started, NULL, count - 3);
    for (int i = 4; i < count; i++)
        spawn(copy, words[i]);
    pthread_barrier_wait(&started);
    puts(words[1]);
    fflush(stdout);
    sleep(atoi(words[2]));
    return 0;
}
