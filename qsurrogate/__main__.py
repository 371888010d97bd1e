import sys

from qsurrogate.cli.main import main

sys.exit(main())
