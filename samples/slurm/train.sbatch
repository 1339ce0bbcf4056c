#!/usr/bin/env bash
# Trains across Slurm's tasks, saves before the time limit, and requeues itself until it is done:
#
#   CKPT_DIR=/shared/exp-7 sbatch --account=... --partition=... samples/slurm/train.sbatch --until-epoch 8
#
# Arguments go to samples/train-distributed, or with CAIRN_SAMPLE=pytorch to samples/pytorch/train_distributed.py.
# docs/reference/samples.md describes the variables.
#
#SBATCH --job-name=cairn-train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

: "${CKPT_DIR:?Set CKPT_DIR to a shared directory, or to a URI such as s3://bucket/exp-7}"
# Slurm runs a copy of this script, so its own path does not lead to the checkout.
checkout=${CAIRN_HOME:-$SLURM_SUBMIT_DIR}
scratch=${CAIRN_SCRATCH:-${SCRATCH:-/tmp}/cairn-$(id -u)}
# The sample refuses --epochs beside this: with it, every requeue would train that many more.
[[ " $* " == *" --until-epoch"* ]] || set -- --until-epoch 8 "$@"

if [[ -z ${MASTER_ADDR:-} ]]; then
  MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
fi
export MASTER_ADDR
# A new port for each start, because the last one stays taken for a minute.
export MASTER_PORT=$((${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 100 * 100))} + ${SLURM_RESTART_COUNT:-0} % 50 * 2))
export DJL_CACHE_DIR=${DJL_CACHE_DIR:-$scratch/djl}
export CAIRN_STAGING_DIR=$scratch/staging

mounts=("$scratch")
if [[ $CKPT_DIR != *://* ]]; then
  mkdir -p "$CKPT_DIR"
  CKPT_DIR=$(cd "$CKPT_DIR" && pwd)
  mounts+=("$CKPT_DIR")
fi
if [[ "$CKPT_DIR $*" == *://* ]]; then
  # A container has no home, so it gets the clouds' credentials by name.
  export CLOUDSDK_CONFIG=${CLOUDSDK_CONFIG:-$HOME/.config/gcloud}
  for path in "$HOME/.aws" "$CLOUDSDK_CONFIG" "${GOOGLE_APPLICATION_CREDENTIALS:-}" "${AWS_CONFIG_FILE:-}" \
    "${AWS_SHARED_CREDENTIALS_FILE:-}" "${AWS_WEB_IDENTITY_TOKEN_FILE:-}" "${AZURE_FEDERATED_TOKEN_FILE:-}"; do
    [[ ! -e $path ]] || mounts+=("$path")
  done
fi
[[ -z ${DATA_DIR:-} ]] || { mounts+=("$DATA_DIR") && set -- --data "$DATA_DIR" "$@"; }

case ${CAIRN_SAMPLE:-djl} in
  djl) sample=samples/train-distributed launcher=samples/train-distributed ;;
  pytorch) sample=samples/pytorch/train_distributed.py launcher=bin/cairn ;;
  *)
    echo "CAIRN_SAMPLE must be djl or pytorch, but is $CAIRN_SAMPLE" >&2
    exit 2
    ;;
esac

case ${CAIRN_RUNTIME:-none} in
  none)
    # Build once here rather than on every node.
    "$checkout/$launcher" --help >/dev/null
    command=(env CAIRN_NO_BUILD=1 "$checkout/$sample")
    ;;
  apptainer | singularity)
    export APPTAINER_CACHEDIR=$scratch/apptainer SINGULARITY_CACHEDIR=$scratch/apptainer
    command=("$CAIRN_RUNTIME" exec --nv --no-home --bind "$(IFS=, && echo "${mounts[*]}")"
      "${CAIRN_IMAGE:?Set CAIRN_IMAGE to the .sif file}" "/opt/cairn/$sample")
    ;;
  podman-hpc)
    command=(podman-hpc run --rm --gpu --net=host --read-only)
    for mount in "${mounts[@]}"; do
      command+=(--volume "$mount:$mount")
    done
    command+=(--env 'SLURM_*' --env 'MASTER_*' --env 'AWS_*' --env 'AZURE_*' --env 'GOOGLE_*' --env CLOUDSDK_CONFIG
      --env HOME --env CKPT_DIR --env DJL_CACHE_DIR --env CAIRN_STAGING_DIR
      "${CAIRN_IMAGE:?Set CAIRN_IMAGE to the name of the image}" "/opt/cairn/$sample")
    ;;
  *)
    echo "CAIRN_RUNTIME must be none, apptainer, singularity or podman-hpc, but is $CAIRN_RUNTIME" >&2
    exit 2
    ;;
esac

# On preemption Slurm signals this shell too. It must outlive the save.
trap : TERM USR1
status=0
# The scratch directory may be local to each node. When one rank exits, the others get 30 s to follow.
# Slurm warns every process, and SIGUSR1 would kill a loader's worker. So all ignore it until they handle it.
# shellcheck disable=SC2016
srun --wait=30 sh -c 'trap "" USR1; mkdir -p "$0" && exec "$@"' "$scratch" "${command[@]}" "$@" || status=$?

if ((status == 75)); then
  echo "Saved. Requeueing job $SLURM_JOB_ID." >&2
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
