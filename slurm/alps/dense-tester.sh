#!/bin/bash
#SBATCH --job-name=dense-tester
#SBATCH --time=00:30:00
#SBATCH --nodes=2
#SBATCH --ntasks=8
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=72
#SBATCH --gpus-per-node=4
#SBATCH --output=dense-tester-%j.out
#SBATCH --signal=USR1@60

# Written by shakedown for Alps (CSCS): 4 GH200 a node, on Arm
# 8 ranks on 2 nodes with 8 GPUs, and 72 CPUs for each rank.
set -eo pipefail

export MPICH_GPU_SUPPORT_ENABLED=1

exec srun --nodes=2 --ntasks=8 --ntasks-per-node=4 --cpus-per-task=72 --gpus-per-node=4 --gpus-per-task=1 \
  --cpu-bind=cores --kill-on-bad-exit=1 --uenv=prgenv-gnu --view=default \
  target/alps/release/dense-tester --machine=alps --expect=nodes=2,ranks=8,cpus=72,gpus=8 \
  --output="dense-tester-$SLURM_JOB_ID.jsonl" \
  --type d --target d --dim 20k posv
