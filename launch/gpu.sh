#!/usr/bin/env bash
# Runs a job on this machine's NVIDIA GPUs. One process uses all of them.
#
#   launch/gpu.sh [OPTIONS] -- --config=configs/imagenet.py ...
#
#   --gpus=0,1      the GPU indices; default: all
#   --python=PATH   an interpreter with ec-jax[cuda] installed; default: python3
#   --dry-run       print the command and run nothing
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

python=python3
# Without this, jax would fall back to the CPU when the driver is missing.
environment=(JAX_PLATFORMS=cuda)
while (($#)); do
  case $1 in
    --gpus=*) environment+=("CUDA_VISIBLE_DEVICES=${1#*=}") ;;
    --python=*) python=${1#*=} ;;
    --dry-run) dry_run=true ;;
    -h | --help) print_usage && exit ;;
    --) shift && break ;;
    *) exit_with_error "unknown option $1; the job's arguments go after --" ;;
  esac
  shift
done
require_config "$@"

run_command exec env "${environment[@]}" "$python" -m ec_jax.main "$@"
