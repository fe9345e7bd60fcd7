#!/bin/bash -l
#SBATCH --job-name=vecadd
#SBATCH --partition=singleGPU
#SBATCH --time=00:30:00
#SBATCH --nodes=2
#SBATCH --ntasks=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=1
#SBATCH --output=vecadd-%j.out
#SBATCH --signal=USR1@60

# Written by shakedown for Xena (UNM CARC): 1 or 2 K40 a node
# 2 ranks on 2 nodes with 2 GPUs, and 16 CPUs for each rank.
set -eo pipefail

module load cuda/11.5.0-qzxk
module load openmpi/4.1.2-h55j

exec srun --nodes=2 --ntasks=2 --ntasks-per-node=1 --cpus-per-task=16 --gpus-per-node=1 --gpu-bind=none \
  --cpu-bind=cores --kill-on-bad-exit=1 \
  target/xena/release/vecadd --machine=xena --expect=nodes=2,ranks=2,cpus=16,gpus=2 \
  --output="vecadd-$SLURM_JOB_ID.jsonl" \
  --mode local --size 4GiB --kernel copy,add,triad,dot
