/* Runs another program under a tuning, as chrt and taskset would; BusyBox may lack both.
   usage: launch PRIORITY CORE PROGRAM [ARGUMENT]... */
#include "probe.h"

int main(int count, char **words)
{
    if (count < 4)
        return 2;
    schedule(atoi(words[1]), atoi(words[2]));
    execvp(words[3], words + 3);
    quit(UNSUPPORTED, words[3], "install it on the target");
}
