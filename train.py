"""Trains a translator: the same as `tfm train`."""

import sys

from tfm.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
