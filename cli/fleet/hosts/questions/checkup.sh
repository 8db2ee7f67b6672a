# What only `doctor` asks. Needs $docker, the command that reaches the engine, which may be empty.
for lock in /var/lib/dpkg/lock-frontend /var/lib/dpkg/lock; do
    inode=$(stat -c %i $lock 2>/dev/null) && grep -qs ":$inode " /proc/locks && say apt_is_locked true
done

if [ -n "$docker" ]; then
    data=$(within 15 $docker info -f '{{.DockerRootDir}}' 2>/dev/null) && say_disk docker_disk "$data"
    within 15 $docker ps --filter label=swarm-fleet.folder --format '{{.ID}} {{.Label "swarm-fleet.folder"}}' |
        while read -r id folder; do
            # The toolkit puts nvidia-smi only into a container that was given a card.
            within 20 $docker exec "$id" sh -c '! command -v nvidia-smi || nvidia-smi -L' </dev/null >/dev/null 2>&1 ||
                say blind "$folder" &
        done | cat
fi
exit 0
