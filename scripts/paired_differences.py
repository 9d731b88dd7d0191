"""Print the regret that each policy saves against a baseline, paired by user and seed, from a result folder.

Usage: python scripts/paired_differences.py FOLDER BASELINE
"""

import json
import sys
from pathlib import Path

import pandas as pd

if __name__ == "__main__":
    folder, baseline = Path(sys.argv[1]), sys.argv[2]
    swept = json.loads((folder / "manifest.json").read_text())["swept"]
    runs = pd.read_csv(folder / "runs.csv")
    by_user = runs.pivot_table("regret", [*swept, "user"], "policy")
    differences = by_user.drop(columns=baseline).rsub(by_user[baseline], axis=0)
    grouped = differences.groupby(swept) if swept else differences
    print(grouped.agg(["mean", "sem"]).to_string(float_format="{:.3g}".format))
