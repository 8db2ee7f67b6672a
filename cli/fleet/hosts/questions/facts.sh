# What a host has. It changes nothing. Needs $is_local.
is_root_or_can_be() { [ "$(id -u)" = 0 ] || { [ "$is_local" = no ] && sudo -n true; }; }
in_container() { [ -e /.dockerenv ] || [ -e /run/.containerenv ] || grep -qE 'docker|kubepods' /proc/1/cgroup; }
has_python() { [ "$is_local" = yes ] || python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 8))'; }
lacks_landlock() { [ "$(uname)" != Linux ] || perl -e 'exit(syscall(444, 0, 0, 1) > 0)'; }
has_nvidia_card() { cat /sys/bus/pci/devices/*/modalias | grep -q '^pci:v000010DE.*bc03'; }

say root "$root"
say system "$(uname -sm)"
say uid "$(id -u)"
say gid "$(id -g)"
say_if can_be_root is_root_or_can_be
say_if has_apt has apt-get
say_if has_python has_python
say_if lacks_landlock lacks_landlock
say_if in_container in_container
say_if has_toolkit has nvidia-container-runtime-hook

docker=missing ids=
if [ "$is_local" = no ] && has docker; then
    if ids=$(within 15 docker ps -q 2>&1); then
        docker=direct
        within 15 docker info -f '{{.SecurityOptions}}' 2>/dev/null | grep -q rootless && docker=rootless
    else
        case $ids in *ermission\ denied*) docker=denied ;; *) docker=stopped ;; esac
        ids=$(within 15 sudo -n docker ps -q 2>/dev/null) && docker=sudo
    fi
fi
say docker "$docker"
say containers "$(printf %s "$ids" | grep -c '^[0-9a-f]*$')"

say packages "$(dpkg-query -W -f '${db:Status-Abbrev}${Package} ${Provides}\n' 2>/dev/null | sed -n 's/^.i //p' | tr '\n,' '  ')"
say_machine
say_if cpu_has_bf16 grep -qwE 'avx512_bf16|amx_bf16' /proc/cpuinfo
say cpu_quota "$(cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us /sys/fs/cgroup/cpu/cpu.cfs_period_us 2>/dev/null | tr '\n' ' ')"
say ram_limit "$(cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null | head -n 1)"

for path in "$root"/code/* "$root"/models/* "$root"/fleets/*/* "$root"/envs/*/installed/* /opt/fleet/envs/*/installed/*; do
    # An environment is no use once an upgrade of the system has removed its Python.
    case $path in */installed/*) [ -x "${path%/installed/*}/bin/python" ] || continue ;; esac
    [ -e "$path" ] && say present "$path"
done

if has nvidia-smi; then
    say_cards
elif ! in_container 2>/dev/null && has_nvidia_card 2>/dev/null; then
    printf 'nvidia-smi:\nit is not installed, though the machine has an NVIDIA card; install the driver\n'
fi
exit 0
