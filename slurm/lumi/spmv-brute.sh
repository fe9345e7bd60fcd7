#!/bin/bash -l
#SBATCH --job-name=spmv-brute
#SBATCH --partition=standard-g
#SBATCH --time=00:30:00
#SBATCH --nodes=2
#SBATCH --ntasks=16
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=7
#SBATCH --gpus-per-node=8
#SBATCH --output=spmv-brute-%j.out
#SBATCH --signal=USR1@60

# Written by shakedown for LUMI-G (CSC): 4 MI250X a node, seen as 8 GPUs
# 16 ranks on 2 nodes with 16 GPUs, and 7 CPUs for each rank.
set -eo pipefail

module load LUMI
module load partition/G
module load rocm

export MPICH_GPU_SUPPORT_ENABLED=1

exec srun --nodes=2 --ntasks=16 --ntasks-per-node=8 --cpus-per-task=7 --gpus-per-node=8 --gpu-bind=none \
  --cpu-bind=cores --kill-on-bad-exit=1 \
  target/lumi/release/spmv-brute --machine=lumi --expect=nodes=2,ranks=16,cpus=7,gpus=16 \
  --output="spmv-brute-$SLURM_JOB_ID.jsonl" \
  run --matrix stencil27:200
