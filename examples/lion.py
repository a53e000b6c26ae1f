"""Fine-tunes with Lion (Chen et al. 2023), and logs to a CSV file: python lion.py MODEL TRAIN.csv LOG.csv."""

import csv
import sys

import optax

import tfm


def lion(rate):
    return optax.lion(rate, weight_decay=0.1)


model, train, log = sys.argv[1:]
with open(log, "w", newline="") as file:
    writer = csv.DictWriter(file, ["step", "loss", "learning_rate", "valid_accuracy"], extrasaction="ignore")
    writer.writeheader()

    def write(metrics):
        """It returns nothing, since a callback that returns a true value stops the run."""
        writer.writerow(metrics)

    tuned = tfm.finetune(
        "classify", model, train, optimizer=lion, learning_rate=1e-4, schedule="cosine", callbacks=[write]
    )
