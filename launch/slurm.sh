#!/usr/bin/env bash
# Run jsedd on a GPU cluster, from an environment where `pip install '.[cuda]'` was run:
#
#   sbatch --nodes=4 launch/slurm.sh train --config small --workdir /shared/runs/small
#   sbatch --array=0-5 launch/slurm.sh sweep --config text8 --workdir /shared/text8
#
# JAX gives each task one GPU, so the tasks and the GPUs of a node must be as many.
#SBATCH --job-name=jsedd
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

if (($# == 0)); then
  echo "name the job: sbatch launch/slurm.sh train --workdir DIR ..." >&2
  exit 2
fi

job=$SLURM_JOB_ID
if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
  # One element's own id is also that of the whole array.
  job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  if [[ $1 == sweep ]]; then set -- "$@" --index="$SLURM_ARRAY_TASK_ID"; fi
fi

# Through scancel, which signals the tasks alone: srun may take a SIGTERM of its own as an order to kill them.
trap 'interrupted=1; scancel --signal=TERM "$job"' TERM

# Some versions of srun do not inherit --cpus-per-task. A task that has saved and exited must not end the others.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=300 jsedd "$@" --distributed &
step=$!

# A trap runs only while the shell waits, and it cuts the wait short.
interrupted=1
while ((interrupted)); do
  interrupted=0
  wait "$step"
  code=$?
done

if ((code == 75)); then
  # A job that was cancelled, or that Slurm has already requeued, is no longer RUNNING.
  if [[ $(squeue --noheader --jobs="$job" --format=%T) == RUNNING ]]; then
    scontrol requeue "$job"
  fi
fi
exit "$code"
