#!/bin/bash -l
#SBATCH --job-name=vecadd
#SBATCH --partition=gpu
#SBATCH --time=00:30:00
#SBATCH --nodes=2
#SBATCH --output=vecadd-%j.out
#SBATCH --signal=USR1@60
#SBATCH --gres=gpu:8

# Written by shakedown for Setonix (Pawsey): 4 MI250X a node, seen as 8 GPUs
# 16 ranks on 2 nodes with 16 GPUs, and 8 CPUs for each rank.
set -eo pipefail

module load PrgEnv-cray
module load craype-accel-amd-gfx90a
module load rocm
module load cray-mpich

export MPICH_GPU_SUPPORT_ENABLED=1
export FI_MR_CACHE_MAX_COUNT=0

exec srun --nodes=2 --ntasks=16 --ntasks-per-node=8 --cpus-per-task=8 --gpu-bind=none --cpu-bind=cores \
  --kill-on-bad-exit=1 --gres=gpu:8 \
  target/setonix/release/vecadd --machine=setonix --expect=nodes=2,ranks=16,cpus=8,gpus=16 \
  --output="vecadd-$SLURM_JOB_ID.jsonl" \
  --mode local --size 4GiB --kernel copy,add,triad,dot
