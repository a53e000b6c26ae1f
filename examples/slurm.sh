#!/usr/bin/env bash
# Pretrains BERT-base on four nodes of eight GPUs, and queues itself again at each time limit until it is finished.
# Usage: sbatch examples/slurm.sh TEXT OUT, where every node sees both paths.
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300

# Five minutes before the limit, Slurm signals this script. SIGTERM makes the run save and leave.
out_of_time() {
    scancel --signal=TERM "$SLURM_JOB_ID"
    wait
    scontrol requeue "$SLURM_JOB_ID"
    exit
}
trap out_of_time USR1

# In the background, since a shell runs no trap while a command is in the foreground.
# The cores make the batches. Some releases of Slurm give srun one, whatever the job has, unless it asks too.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" tfm pretrain bert --preset base --text "$1" --out "$2" &
wait $!
