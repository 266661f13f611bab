import sys

from hyperlag.cli.main import main

sys.exit(main())
