#!/usr/bin/env bash
# Runs any command that saves on SIGUSR1, and requeues itself until that is done:
#
#   sbatch --nodes=2 --ntasks-per-node=8 samples/slurm/any.sbatch python train.py
#   sbatch --nodes=1 samples/slurm/any.sbatch torchrun --nproc-per-node=8 train.py
#
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if [[ -z ${MASTER_ADDR:-} ]]; then
  MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
fi
export MASTER_ADDR
# A new port for each start, because the last one stays taken for a minute.
export MASTER_PORT=$((${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 100 * 100))} + ${SLURM_RESTART_COUNT:-0} % 50))

# Slurm signals every process, and SIGUSR1 would kill a launcher. So all ignore it until they handle it.
# A launcher turns its ranks' 75 into 1, so any failure after a signal counts as 75.
# shellcheck disable=SC2016
task='trap "warned=1" USR1 TERM; (trap "" USR1; exec "$@") && exit; status=$?; exit $((${warned:-0} ? 75 : status))'

# On preemption Slurm signals this shell too. It must outlive the save.
trap : TERM USR1
status=0
srun --wait=30 bash -c "$task" task "$@" || status=$?

if ((status == 75)); then
  echo "Requeueing job $SLURM_JOB_ID." >&2
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
