#!/bin/bash -l
#SBATCH --job-name=dense-tester
#SBATCH --partition=gpuA100x4
#SBATCH --time=00:30:00
#SBATCH --nodes=2
#SBATCH --ntasks=8
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --output=dense-tester-%j.out
#SBATCH --signal=B:USR1@60
#SBATCH --mem-per-gpu=50G

# Written by shakedown for Delta (NCSA): 4 A100 a node, and others
# 8 ranks on 2 nodes with 8 GPUs, and 16 CPUs for each rank.
set -eo pipefail

module load gcc
module load cuda
module load openmpi/5.0.5+cuda

exec mpirun -n 8 --map-by ppr:4:node:PE=16 --bind-to core \
  target/delta/release/dense-tester --machine=delta --expect=nodes=2,ranks=8,cpus=16,gpus=8 \
  --output="dense-tester-$SLURM_JOB_ID.jsonl" \
  --type d --target d --dim 20k posv
