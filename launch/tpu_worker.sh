#!/usr/bin/env bash
# The script that launch/tpu.sh runs on each worker of a pod.
#
#   tpu_worker.sh install | start ARGUMENTS... | status | stop | logs
set -euo pipefail

source_directory=$(cd "$(dirname "$0")/.." && pwd)
state_directory=$HOME/.ec_jax
mkdir -p "$state_directory"

# The job holds this lock until it exits, so the status cannot be stale after a crash or a reboot.
is_job_running() { ! flock --nonblock "$state_directory/lock" true; }

case ${1:-} in
  install)
    # TPU images come with a Python older than 3.11; uv installs a newer one.
    python3 -m pip install --quiet --upgrade --target "$state_directory/tools" uv
    "$state_directory/tools/bin/uv" venv --quiet --allow-existing --python 3.12 "$state_directory/venv"
    "$state_directory/tools/bin/uv" pip install --quiet --python "$state_directory/venv/bin/python" \
      --editable "${source_directory}[tpu]"
    ;;
  start)
    shift
    exec 9>"$state_directory/lock"
    flock --wait 2 9 || { echo "Error: a job is running already; stop it first." >&2 && exit 1; }
    rm -f "$state_directory/status"
    cd "$source_directory"
    # Detached, so that it outlives the connection. The single quotes are for the inner shell.
    # shellcheck disable=SC2016
    JAX_PLATFORMS=tpu setsid nohup bash -c '"$@" & echo $! >"$0/pid"; wait $!; echo $? >"$0/status"' \
      "$state_directory" "$state_directory/venv/bin/python" -m ec_jax.main --distributed "$@" \
      </dev/null >>"$state_directory/log" 2>&1 &
    ;;
  status)
    if is_job_running; then
      echo "job running"
    else
      echo "job exited $(cat "$state_directory/status" 2>/dev/null || echo never)"
    fi
    ;;
  stop)
    if is_job_running; then
      kill -TERM "$(cat "$state_directory/pid")" || true
      flock --wait 180 "$state_directory/lock" true ||
        { kill -KILL "$(cat "$state_directory/pid")" && flock "$state_directory/lock" true; }
    fi
    ;;
  logs) tail -n 100 "$state_directory/log" ;;
  *) echo "Error: unknown action ${1:-}" >&2 && exit 2 ;;
esac
