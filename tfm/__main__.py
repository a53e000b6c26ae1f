import sys

from tfm.cli.main import main

sys.exit(main())
