#!/bin/bash
# Runs its arguments under grpo-trace on every node. See docs/clusters.md.
#
#   sbatch --nodes 2 --gpus-per-node 8 grpo-trace.sbatch swift rlhf --rlhf_type grpo ...
#
# Options go in as variables, such as GRPO_TRACE_WEBHOOK. A job that is requeued goes on from its last good
# checkpoint. So does a new job that has the GRPO_TRACE_NAME of an earlier one. RESTARTS=3 requeues a job up to three
# times when it ends with 124.
#
#SBATCH --job-name=grpo
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

fail() {
  echo "grpo-trace.sbatch: $1" >&2
  exit 2
}
[[ -v SLURM_JOB_NODELIST && $# -gt 0 ]] || fail "usage: sbatch [OPTIONS] grpo-trace.sbatch COMMAND..."
command -v grpo-trace >/dev/null || fail "grpo-trace is not on PATH; activate its environment before sbatch"
[[ ${RESTARTS:=0} =~ ^[0-9]+$ ]] || fail "RESTARTS is not a number"
restart=${SLURM_RESTART_COUNT:-0}

# ms-swift starts torchrun from these, and grpo-trace finds its hub from torchrun.
MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MASTER_ADDR MASTER_PORT=${MASTER_PORT:-29500} NNODES=$SLURM_JOB_NUM_NODES
export GRPO_TRACE_RUN_DIR=${GRPO_TRACE_RUN_DIR:-grpo-trace-runs}/slurm-$SLURM_JOB_ID-$restart
export GRPO_TRACE_NAME=${GRPO_TRACE_NAME:-slurm-$SLURM_JOB_ID}
if [[ -z ${GRPO_TRACE_TOKEN:-}${GRPO_TRACE_HUB:-} ]]; then # A token for this job alone needs no shared home.
  GRPO_TRACE_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
  export GRPO_TRACE_TOKEN
fi

# With --kill-on-bad-exit, the first node to end would have the others killed before they had saved their evidence.
status=0
# shellcheck disable=SC2016 # Each node expands these for itself.
srun --export=ALL --cpu-bind=none --kill-on-bad-exit=0 bash -c '
  export NODE_RANK=$SLURM_NODEID NPROC_PER_NODE=${NPROC_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
  exec grpo-trace --resume -- "$@"' grpo-trace "$@" || status=$?

if ((status == 124 && restart < 10#$RESTARTS)); then
  echo "grpo-trace.sbatch: the job was ended for a stall; restart $((restart + 1)) of $RESTARTS" >&2
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
