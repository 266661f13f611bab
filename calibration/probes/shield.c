/* Keeps other processes off a core until it is told to stop, then gives them their cores back.
   usage: shield CORE SECONDS. Kernel threads, and threads with no other core, stay. */
#include "probe.h"
#include <glob.h>
#include <signal.h>

struct moved {
    pid_t thread;
    cpu_set_t before;
};

static struct moved *moved;
static size_t moves;
static int core;

static int is_kernel_thread(const char *folder)
{
    char path[128];
    snprintf(path, sizeof path, "%s/cmdline", folder);
    FILE *file = fopen(path, "r");
    int empty = !file || fgetc(file) == EOF;
    if (file)
        fclose(file);
    return empty;
}

static void each_thread(void (*visit)(pid_t, cpu_set_t))
{
    glob_t found;
    if (glob("/proc/[0-9]*/task/[0-9]*", GLOB_NOSORT, NULL, &found))
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        pid_t thread = atoi(strrchr(found.gl_pathv[i], '/') + 1);
        cpu_set_t cores;
        if (!is_kernel_thread(found.gl_pathv[i]) && !sched_getaffinity(thread, sizeof cores, &cores))
            visit(thread, cores);
    }
    globfree(&found);
}

static void move_off(pid_t thread, cpu_set_t cores)
{
    struct moved *grown = realloc(moved, (moves + 1) * sizeof *moved);
    if (!grown)
        return;
    moved = grown;
    moved[moves++] = (struct moved){thread, cores};
    CPU_CLR(core, &cores);
    if (CPU_COUNT(&cores))
        sched_setaffinity(thread, sizeof cores, &cores);
}

/* A thread born meanwhile inherited a narrowed set, and is widened like its parent.
   One that has chosen other cores since then keeps its choice. */
static void move_back(pid_t thread, cpu_set_t cores)
{
    int widen = 0;
    CPU_SET(core, &cores);
    for (size_t i = 0; i < moves; i++) {
        int same = CPU_EQUAL(&moved[i].before, &cores);
        if (moved[i].thread == thread) {
            widen = same;
            break;
        }
        widen |= same;
    }
    if (widen)
        sched_setaffinity(thread, sizeof cores, &cores);
}

int main(int count, char **words)
{
    if (count != 3)
        return 2;
    if (geteuid()) {
        errno = EPERM;
        quit(UNSUPPORTED, "cannot move other users' processes", "run as root");
    }
    core = atoi(words[1]);
    sigset_t all, stops;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGHUP);
    each_thread(move_off);
    puts("hyperlag-is-ready");
    fflush(stdout);
    sigtimedwait(&stops, NULL, &(struct timespec){atol(words[2]), 0});
    each_thread(move_back);
    return 0;
}
