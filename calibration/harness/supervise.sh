# Runs "$@" on the target and ends it, with its children, when our standard input closes or after
# $limit seconds. Standard input closes however the harness or the connection ends, and the limit
# covers a link that goes silent. $undo runs afterwards in every case. POSIX sh and BusyBox suffice.
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"
trap : HUP INT PIPE TERM
group=$(command -v setsid)
# A process that has only just started may not lead its group yet.
end='end() { kill "-$1" "-$2" || { kill "-$1" "$2"; kill "-$1" "-$2"; }; } 2>/dev/null'
eval "$end"
exec 3<&0
$group "$@" </dev/null 3<&- &
job=$!
$group sh -c "$end"'
    sleep "$2" & timer=$!
    { read -r line <&3; kill "$timer"; } &
    wait "$timer"
    end TERM "$1"; sleep 3; end KILL "$1"' watchdog "$job" "$limit" >/dev/null 2>&1 &
watchdog=$!
wait "$job" 2>/dev/null
status=$?
end KILL "$watchdog"
kill -KILL "-$job" 2>/dev/null
trap '' HUP INT PIPE TERM
eval "$undo" || echo hyperlag-could-not-undo
exit "$status"
