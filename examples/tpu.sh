#!/usr/bin/env bash
# Trains Transformer-base on every host of a TPU slice. Each host needs tfm with the tpu and gcs extras.
# Usage: examples/tpu.sh NAME gs://BUCKET, where the bucket holds train.en and train.de.
set -euo pipefail

# The first host prepares the data in the bucket, and the others copy it from there.
gcloud compute tpus tpu-vm ssh "$1" --worker=all \
    --command="tfm train --preset base --source $2/train.en --target $2/train.de --out $2/en-de"
