# Prints what preflight.py judges, as KEY:VALUE lines. It only reads, and names no host or user.
exec 2>/dev/null
cpus=/sys/devices/system/cpu
echo "system:$(uname -s)"
echo "release:$(uname -r)"
echo "version:$(uname -v)"
echo "machine:$(uname -m)"
echo "uid:$(id -u)"
echo "rtprio:$(awk '/realtime priority/ { print $4 }' /proc/self/limits)"
echo "board:$(tr -d '\000' </proc/device-tree/model)"
echo "tree:$(cat /proc/device-tree/hypervisor/compatible /proc/device-tree/compatible | tr '\000' ' ')"
echo "virt:$(systemd-detect-virt --vm)"
echo "hz:$({ zcat /proc/config.gz || cat "/boot/config-$(uname -r)"; } | sed -n 's/^CONFIG_HZ=//p')"
[ -e /.dockerenv ] && echo container:docker
[ -e /run/.containerenv ] && echo container:podman
grep -E -m 4 '^(model name|cpu model|flags|CPU implementer|CPU part)' /proc/cpuinfo
grep Cpus_allowed_list /proc/self/status
grep -H . $cpus/online $cpus/isolated $cpus/smt/active $cpus/cpuidle/current_driver \
    $cpus/cpufreq/policy*/scaling_governor \
    $cpus/cpu0/cpuidle/state*/latency $cpus/cpu0/cpuidle/state*/disable \
    /sys/devices/system/clocksource/clocksource0/*_clocksource /sys/hypervisor/type \
    /sys/class/dmi/id/sys_vendor /sys/class/dmi/id/product_name /proc/sys/kernel/sched_rt_*_us
grep -H '^cpu ' /proc/stat
sleep 0.3 || sleep 1
grep -H '^cpu ' /proc/stat
