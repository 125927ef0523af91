import argparse
import os
import sys

from pyspark.sql import SparkSession

from benchmarks.cases import CASES
from benchmarks.contenders import job
from benchmarks.workloads import TWENTY_MILLION

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)}; all by default")
chosen = [CASES[name] for name in parser.parse_args().cases or CASES]

os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
settings = {"spark.ui.showConsoleProgress": False}
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
spark.sparkContext.setLogLevel("ERROR")
for _ in range(5):  # warm the session
    job(TWENTY_MILLION.path)
for case in chosen:
    print(f"\n{case.__name__}")
    case(spark)
