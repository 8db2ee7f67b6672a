# What every question to a host begins with. An answer is `name=value` lines, then what nvidia-smi said.
set +e
PATH=$PATH:/usr/sbin:/sbin:/snap/bin:/usr/lib/wsl/lib
has() { command -v "$1" >/dev/null 2>&1; }
say() { printf '%s=%s\n' "$1" "$2"; }
say_if() { name=$1; shift; if "$@" >/dev/null 2>&1; then say "$name" true; else say "$name" false; fi; }
within() { if has timeout; then timeout "$@"; else shift; "$@"; fi; }

say_disk() {
    folder=$2
    while [ ! -d "$folder" ]; do folder=$(dirname "$folder"); done
    say "$1" "$(df -Pk "$folder" | tail -n 1)"
}
say_machine() {
    say cores "$(env -u OMP_NUM_THREADS nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)"
    say ram_bytes "$(sysctl -n hw.memsize 2>/dev/null || echo $(($(getconf _PHYS_PAGES) * $(getconf PAGE_SIZE))))"
    say_disk disk "$root"
}

# It can hang unkillably, so this waits on the pipe and not on the process.
ask_nvidia_smi() { sh -c 'nvidia-smi "$@" </dev/null 2>&1 &' sh "$@" 2>/dev/null | within 20 cat; }
say_cards() {
    columns=index,uuid,name,memory.total,memory.free,memory.used,compute_cap,driver_version,mig.mode.current
    table=$(ask_nvidia_smi --format=csv --query-gpu=$columns,utilization.gpu,temperature.gpu,power.draw)
    # An old driver refuses the whole query for a column that it lacks.
    case $table in *'not a valid field'*) table=$(ask_nvidia_smi -q -x) ;; esac
    printf 'nvidia-smi:\n%s\n' "$table"
}
