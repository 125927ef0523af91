import sys

from binmetrics_spark.cli import main

sys.exit(main())
