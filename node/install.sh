#!/bin/sh
# install.sh ENV LOCK...: make the Python environment ENV and install the named locks into it.
# Ansible, the image and local nodes all come through here. The probe reads ENV/installed.
# The models in FLEET_FETCH are downloaded meanwhile. If that fails, the node downloads its own.
set -eu
locks=$(cd "$(dirname "$0")/locks" && pwd)
mkdir -p "$1"
env=$(cd "$1" && pwd)
shift

if [ -z "${FLEET_UV:-}" ]; then
    tools=$(dirname "$env")/tools
    [ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
    "$tools/bin/python" -m pip install --quiet --no-cache-dir --require-hashes -r "$locks/uv.txt"
    FLEET_UV=$tools/bin/uv
fi

cd "$locks"
[ -x "$env/bin/python" ] || "$FLEET_UV" venv --quiet --no-project --allow-existing --python '>=3.11,<3.15' "$env"
if [ -n "${FLEET_FETCH:-}" ]; then
    (
        hub=$(mktemp -d "$env/hub.XXXXXX")
        trap 'rm -rf "$hub"' EXIT
        "$FLEET_UV" pip install --python "$env/bin/python" --target "$hub" --no-deps --require-hashes -r hub.txt
        # shellcheck disable=SC2086 # nor do models' names
        HF_HUB_DISABLE_TELEMETRY=1 PYTHONPATH=$hub:$locks/.. "$env/bin/python" -m fleet_node.fetching $FLEET_FETCH
    ) </dev/null >/dev/null 2>&1 &
fi
# shellcheck disable=SC2046 # lock names hold no spaces
"$FLEET_UV" pip install --quiet --python "$env/bin/python" --no-deps --require-hashes $(printf -- '-r %s.txt ' "$@")
mkdir -p "$env/installed"
for lock; do : >"$env/installed/$lock"; done
wait
if [ -n "${FLEET_FETCH:-}" ]; then  # a node imports these after torch, and then finds them compiled
    (
        cd "$env"/lib/*/site-packages
        "$env/bin/python" -c 'import sympy, scipy.optimize, networkx, jinja2, huggingface_hub.hf_api'
        "$env/bin/python" -m compileall peft accelerate hivemind
    ) </dev/null >/dev/null 2>&1 &
fi
