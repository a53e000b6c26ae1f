"""Pretrains a BERT: the same as `tfm pretrain bert`."""

import sys

from tfm.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["pretrain", "bert", *sys.argv[1:]]))
