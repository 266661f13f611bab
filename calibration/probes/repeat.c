/* Times a command from its start to its exit, again and again, and at least once.
   Further arguments: the seconds after which to give up, then the command. */
#include "probe.h"
#include <fcntl.h>
#include <sys/wait.h>

enum { MOST = 100000 };

static int64_t run(char **command)
{
    int status;
    int64_t before = now_ns();
    pid_t child = fork();
    if (!child) {
        int nothing = open("/dev/null", O_RDWR);
        dup2(nothing, STDIN_FILENO);
        dup2(nothing, STDOUT_FILENO);
        execvp(*command, command);
        fprintf(stderr, "%s: %s\n", *command, strerror(errno));
        _exit(127);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0)
        quit(UNSUPPORTED, "cannot start the command", "raise the limit on processes");
    if (status) {
        fprintf(stderr, "%s did not exit with status 0\n", *command);
        exit(1);
    }
    return now_ns() - before;
}

int main(int count, char **words)
{
    struct options options = begin(count, words, count < 7 ? 2 : count - 5);
    int64_t *samples = allocate(MOST, sizeof *samples), taken = 0;
    alarm(atoi(words[5]));
    for (int64_t end = now_ns() + options.warmup; now_ns() < end;)
        run(words + 6);
    for (int64_t end = now_ns() + options.duration; taken < MOST && (!taken || now_ns() < end);)
        samples[taken++] = run(words + 6);
    print_samples("samples", samples, taken);
    return 0;
}
