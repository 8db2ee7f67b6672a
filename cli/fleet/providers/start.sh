# Runs whenever a rental's container starts. start.py sets the variables.
root=$home/.fleet

has() { command -v "$1" >/dev/null 2>&1; }
provide() {
    until has "$1"; do
        apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$2" ca-certificates
        has "$1" || sleep 10
    done
}
# Vast.ai does not always pass the container's variables on to this script.
provided() { printenv "$1" || tr '\0' '\n' </proc/1/environ | sed -n "s/^$1=//p"; }
nodes_have_finished() {
    for status in "$root"/fleets/*/*/status.json; do grep -qs '"finished":true' "$status" || return 1; done
}

# The controller keeps a time in `ends-at`, or `never`. A rental that it never reaches ends after an hour.
backstop() {
    provide curl curl
    finished_since=
    while :; do
        now=$(date +%s)
        if nodes_have_finished; then finished_since=${finished_since:-$now}; else finished_since=; fi
        if [ "$now" -ge "$(cat "$root/ends-at")" ] || [ $((now - ${finished_since:-$now})) -ge 3600 ]; then
            id=$(provided "$id_variable")
            # The key goes in by a pipe, so that no list of processes shows it.
            printf 'Authorization: Bearer %s\n' "$(provided "$key_variable")" |
                curl --silent --max-time 60 --header @- --header 'Content-Type: application/json' \
                    --request "$method" --data "$(echo "$body" | sed "s/%s/$id/")" "$(echo "$url" | sed "s/%s/$id/")"
        fi
        sleep 60
    done
}

(umask 077; mkdir -p "$root" "$home/.ssh")
[ -e "$root/ends-at" ] || echo $(($(date +%s) + 3600)) >"$root/ends-at"
grep -qsF "$public_key" "$home/.ssh/authorized_keys" || printf '\n%s\n' "$public_key" >>"$home/.ssh/authorized_keys"
chmod 600 "$home/.ssh/authorized_keys"
: >"$home/.no_auto_tmux"

backstop </dev/null >/dev/null 2>&1 &

if [ "$runs_sshd" = yes ]; then
    provide /usr/sbin/sshd openssh-server
    mkdir -p /run/sshd
    ssh-keygen -A
    exec /usr/sbin/sshd -D -e -o PasswordAuthentication=no -o PermitRootLogin=prohibit-password
fi
