# How a host is doing. Needs $may_hang.
say_machine
say load "$(cat /proc/loadavg 2>/dev/null)"
say ram_free_kib "$(sed -n 's/^MemAvailable: *//p' /proc/meminfo 2>/dev/null)"

# Asking again and again would fill the host with processes that never end.
if [ "$may_hang" = yes ] && grep -qsx nvidia-smi /proc/[0-9]*/comm; then
    printf 'nvidia-smi:\n\n'
elif has nvidia-smi; then
    say_cards
fi
exit 0
