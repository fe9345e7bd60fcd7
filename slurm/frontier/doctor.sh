#!/bin/bash -l
#SBATCH --job-name=doctor
#SBATCH --partition=batch
#SBATCH --time=00:30:00
#SBATCH --nodes=2
#SBATCH --ntasks=16
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=7
#SBATCH --threads-per-core=1
#SBATCH --gpus-per-node=8
#SBATCH --output=doctor-%j.out
#SBATCH --signal=USR1@60

# Written by shakedown for Frontier (OLCF): 4 MI250X a node, seen as 8 GPUs
# 16 ranks on 2 nodes with 16 GPUs, and 7 CPUs for each rank.
set -eo pipefail

module load PrgEnv-gnu
module load craype-x86-trento
module load craype-accel-amd-gfx90a
module load rocm

export MPICH_GPU_SUPPORT_ENABLED=1
export LD_LIBRARY_PATH="$CRAY_LD_LIBRARY_PATH${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"

exec srun --nodes=2 --ntasks=16 --ntasks-per-node=8 --cpus-per-task=7 --threads-per-core=1 --gpus-per-node=8 \
  --gpus-per-task=1 --gpu-bind=closest --cpu-bind=threads --kill-on-bad-exit=1 \
  target/frontier/release/shakedown doctor --machine=frontier --expect=nodes=2,ranks=16,cpus=7,gpus=16 \
  --output="doctor-$SLURM_JOB_ID.jsonl"
