#!/bin/bash -l
#SBATCH --job-name=dense-tester
#SBATCH --qos=regular
#SBATCH --constraint=gpu
#SBATCH --time=00:30:00
#SBATCH --nodes=2
#SBATCH --ntasks=8
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=4
#SBATCH --output=dense-tester-%j.out
#SBATCH --signal=USR1@60

# Written by shakedown for Perlmutter (NERSC): 4 A100 a node
# 8 ranks on 2 nodes with 8 GPUs, and 32 CPUs for each rank.
set -eo pipefail

module load gpu
module load PrgEnv-gnu
module load craype-x86-milan
module load craype-accel-nvidia80
module load cudatoolkit

export CRAY_ACCEL_TARGET=nvidia80
export MPICH_GPU_SUPPORT_ENABLED=1

exec srun --nodes=2 --ntasks=8 --ntasks-per-node=4 --cpus-per-task=32 --gpus-per-node=4 --gpu-bind=none \
  --cpu-bind=cores --kill-on-bad-exit=1 \
  target/perlmutter/release/dense-tester --machine=perlmutter --expect=nodes=2,ranks=8,cpus=32,gpus=8 \
  --output="dense-tester-$SLURM_JOB_ID.jsonl" \
  --type d --target d --dim 20k posv
