#!/usr/bin/env bash
# Submits a job to Slurm, with one task for each GPU. Before the time limit it saves and requeues itself.
#
#   launch/slurm.sh [OPTIONS] -- --config=configs/imagenet.py ...
#
#   --gpus-per-node=N   default: 8
#   --cpus-per-task=N   CPU cores for image decoding, per GPU; default: 12
#   --python=PATH       an interpreter with ec-jax[cuda] installed, on every node; default: python3
#   --max-restarts=N    the maximum number of requeues; default: 20
#   --dry-run           print the command and submit nothing
#
# Any other option goes to sbatch, such as --nodes=4, --time=24:00:00 or --partition=gpu.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

gpus=8
cpus=12
python=python3
max_restarts=20
options=(--job-name=ec_jax)
while (($#)); do
  case $1 in
    --gpus-per-node=*) gpus=${1#*=} ;;
    --cpus-per-task=*) cpus=${1#*=} ;;
    --python=*) python=${1#*=} ;;
    --max-restarts=*) max_restarts=${1#*=} ;;
    --dry-run) dry_run=true ;;
    -h | --help) print_usage && exit ;;
    --) shift && break ;;
    *) options+=("$1") ;;
  esac
  shift
done
require_config "$@"
# Slurm lets a type precede the count, as in h100:8.
[[ ${gpus##*:} =~ ^[0-9]+$ && $max_restarts =~ ^[0-9]+$ ]] ||
  exit_with_error "--gpus-per-node and --max-restarts must be integers, got $gpus and $max_restarts"

# Every task sees all of its node's GPUs, and jax picks the one numbered SLURM_LOCALID. Status 143 means
# "saved on SIGTERM". Since Slurm 22.05, srun does not inherit --cpus-per-task.
job=$(quote_arguments srun --kill-on-bad-exit=1 "--cpus-per-task=$cpus" env JAX_PLATFORMS=cuda \
  "$python" -m ec_jax.main --distributed "$@")
script="$job
status=\$?
if [ \$status -eq 143 ] && [ \"\${SLURM_RESTART_COUNT:-0}\" -lt $max_restarts ]; then
  scontrol requeue \"\$SLURM_JOB_ID\"
fi
exit \$status"

run_command sbatch "--gpus-per-node=$gpus" "--ntasks-per-node=${gpus##*:}" "--cpus-per-task=$cpus" \
  --signal=TERM@180 --requeue --open-mode=append "${options[@]}" "--wrap=$script"
