#!/usr/bin/env bash
# Runs a job on a Cloud TPU pod, through gcloud.
#
#   launch/tpu.sh ACTION --name=NAME --zone=ZONE [OPTIONS] [-- --config=... --workdir=gs://... ...]
#
#   create      create the pod immediately
#   queue       request the pod as a queued resource
#   setup       copy this checkout to every worker, and install it
#   run         start or resume the job on every worker; it survives a dropped connection
#   supervise   queue, set up and run, and do so again after each preemption, until the job is done
#   status      print whether the job is running on each worker
#   logs        show the end of every worker's log
#   stop        make the job save and exit
#   delete      delete the pod, and its queued resource if it has one
#
#   --type=TYPE, --runtime=VERSION   such as v5litepod-32 and v2-alpha-tpuv5-lite; for create, queue, supervise.
#                                    The Cloud TPU API, which this script uses, has no TPU7x or later.
#   --project=PROJECT                default: gcloud's
#   --spot                           cheaper, and may be preempted
#   --create-flag=FLAG               passed to gcloud when the pod is created, as for --data-disk; may be repeated
#   --prepare=COMMAND                run on every worker during setup, as to mount the data
#   --max-restarts=N                 for supervise; default: 20
#   --poll=SECONDS                   for supervise; default: 60
#   --dry-run                        print the commands and run nothing
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

action=${1:---help}
if [[ $action == -h || $action == --help ]]; then print_usage && exit; fi
shift
name=''
zone=''
project=''
type=''
runtime=''
prepare=''
max_restarts=20
poll_seconds=60
create_flags=(--quiet)
while (($#)); do
  case $1 in
    --name=*) name=${1#*=} ;;
    --zone=*) zone=${1#*=} ;;
    --project=*) project=${1#*=} ;;
    --type=*) type=${1#*=} ;;
    --runtime=*) runtime=${1#*=} ;;
    --spot) create_flags+=(--spot) ;;
    --create-flag=*) create_flags+=("${1#*=}") ;;
    --prepare=*) prepare=${1#*=} ;;
    --max-restarts=*) max_restarts=${1#*=} ;;
    --poll=*) poll_seconds=${1#*=} ;;
    --dry-run) dry_run=true ;;
    -h | --help) print_usage && exit ;;
    --) shift && break ;;
    *) exit_with_error "unknown option $1; the job's arguments go after --" ;;
  esac
  shift
done
[[ $name =~ ^[a-z][a-z0-9-]*$ && -n $zone ]] ||
  exit_with_error "pass --zone, and a --name of lower-case letters, digits and hyphens; got --name=$name --zone=$zone"
[[ $max_restarts =~ ^[0-9]+$ && $poll_seconds =~ ^[0-9]+$ ]] ||
  exit_with_error "--max-restarts and --poll must be integers, got $max_restarts and $poll_seconds"
location_flags=("--zone=$zone" ${project:+"--project=$project"})

call_tpu_api() { run_command gcloud compute tpus "$@" "${location_flags[@]}"; }
run_on_workers() { call_tpu_api tpu-vm ssh "$name" --worker=all "--command=$1"; }
run_worker_action() { run_on_workers "$(quote_arguments bash ec_jax/launch/tpu_worker.sh "$@")"; }

require_hardware() {
  [[ -n $type && -n $runtime ]] || exit_with_error "$action needs --type and --runtime"
  [[ ! $type =~ ^(tpu|v)([7-9]|[1-9][0-9]) ]] ||
    exit_with_error "the Cloud TPU API cannot create $type. Create the pod with Compute \
Engine or GKE, and run 'python -m ec_jax.main --distributed' on each of its hosts"
  # Before v6e, a data disk is a Persistent Disk, which Compute Engine attaches to at most 10 VMs.
  if [[ " ${create_flags[*]}" == *" --data-disk"* && $type =~ ^(v[2-5][a-z]*)-([0-9]+)$ ]]; then
    local units_per_vm=8 # The number in a type counts chips on v5e, four to a VM, and otherwise cores, eight to a VM.
    if [[ ${BASH_REMATCH[1]} == v5litepod || ${BASH_REMATCH[1]} == v5e ]]; then units_per_vm=4; fi
    ((BASH_REMATCH[2] <= 10 * units_per_vm)) ||
      exit_with_error "$type has $((BASH_REMATCH[2] / units_per_vm)) VMs, and a disk can be attached to \
at most 10. Copy the data to each VM with --prepare, as docs/scaling.md shows"
  fi
}

require_job() {
  require_config "$@"
  [[ " $* " == *" --workdir"[=\ ]*://* ]] ||
    exit_with_error "pass --workdir=gs://BUCKET/RUN: a worker's disk is deleted with the pod"
}

create_queued_resource() {
  call_tpu_api queued-resources create "$name" "--node-id=$name" "--accelerator-type=$type" \
    "--runtime-version=$runtime" "${create_flags[@]}"
}

# Prints nothing if there is no such request, and fails only if gcloud does.
get_queue_state() {
  call_tpu_api queued-resources list "--filter=name~/$name\$" "--format=value(state.state)"
}

delete_queued_resource() { call_tpu_api queued-resources delete "$name" --force --quiet; }

set_up_workers() {
  local root archive status=0
  root=$(cd "$(dirname "$0")/.." && pwd)
  if $dry_run; then archive=ec_jax.tar.gz; else archive=$(mktemp); fi
  # Only what a job needs: the checkout may also hold data, runs and keys.
  run_command tar -czf "$archive" -C "$root" --exclude=__pycache__ \
    ec_jax configs launch pyproject.toml README.md LICENSE &&
    call_tpu_api tpu-vm scp "$archive" "$name:ec_jax.tar.gz" --worker=all || status=$?
  run_command rm -f "$archive"
  ((status == 0)) &&
    run_on_workers "mkdir -p ec_jax && rm -rf ec_jax/ec_jax && tar -xzf ec_jax.tar.gz -C ec_jax" &&
    run_worker_action install &&
    if [[ -n $prepare ]]; then run_on_workers "$prepare"; fi
}

supervise_job() {
  local state job_statuses started=false attempts=0 failed_polls=0
  count_attempt() {
    ((attempts++ <= max_restarts)) || exit_with_error "gave up after $max_restarts restarts; see the logs action"
  }
  while true; do
    state=$(get_queue_state) || state=UNKNOWN
    if [[ $state == ACTIVE ]] && ! job_statuses=$(run_worker_action status 2>/dev/null); then
      # A new pod has no worker script yet. If the job had started, the connection was lost.
      if $started; then state=UNKNOWN; else job_statuses=''; fi
    fi
    if [[ $state != UNKNOWN ]]; then
      failed_polls=0
    elif ((++failed_polls > 30)); then
      exit_with_error "cannot reach $name"
    fi
    case $state in
      '') create_queued_resource ;;
      SUSPENDED | FAILED)
        echo "The pod is $state; requesting a new one."
        if [[ $state == FAILED ]]; then count_attempt; fi
        started=false
        delete_queued_resource || true
        ;;
      ACTIVE)
        if [[ $job_statuses == *running* ]] && ! grep -qE 'exited [^0]' <<<"$job_statuses"; then
          started=true
        elif $started && [[ $job_statuses == *"exited 0"* ]] && ! grep -qE 'exited [^0]' <<<"$job_statuses"; then
          echo "The job is done. The pod is billed until you delete it."
          return
        else
          count_attempt
          if [[ -n $job_statuses ]]; then run_worker_action stop || true; fi
          # A crashed job's lock on its work directory lasts for two more minutes.
          if $started; then sleep $((3 * poll_seconds)); fi
          if set_up_workers && run_worker_action start "$@"; then started=true; fi
        fi
        ;;
    esac
    sleep "$poll_seconds"
  done
}

case $action in
  create)
    require_hardware
    call_tpu_api tpu-vm create "$name" "--accelerator-type=$type" "--version=$runtime" "${create_flags[@]}"
    ;;
  queue) require_hardware && create_queued_resource ;;
  setup) set_up_workers ;;
  run) require_job "$@" && run_worker_action start "$@" ;;
  supervise)
    require_hardware && require_job "$@"
    if $dry_run; then
      get_queue_state && create_queued_resource && set_up_workers &&
        run_worker_action start "$@" && run_worker_action status
    else
      supervise_job "$@"
    fi
    ;;
  status | logs | stop) run_worker_action "$action" ;;
  delete)
    if $dry_run; then
      get_queue_state && delete_queued_resource && echo "# or, without a queued resource:"
    else
      state=$(get_queue_state)
      if [[ -n $state ]]; then delete_queued_resource && exit; fi
    fi
    call_tpu_api tpu-vm delete "$name" --quiet
    ;;
  *) exit_with_error "unknown action $action; see --help" ;;
esac
