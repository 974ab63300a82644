"""Prints the claims of finished reproductions as Markdown, for docs/claims.md.

python -m benchmarks.claims_table OUT...
"""

import json
import sys
from pathlib import Path

from shieldwall.reproduce.claims import FAILS, FALLS, HOLDS, OPEN, UNCLEAR

for folder in sys.argv[1:]:
    report = json.loads((Path(folder) / "report.json").read_bytes())
    # Those that need another dataset come last.
    claims = report["claims"][: sum(report["verdicts"].values())]
    print(f"\n### {report['paper']} on {report['dataset']}, at scale `{report['settings']['scale']}`\n")
    print("| verdict | claim | where | the paper | ours |\n| --- | --- | --- | --- | --- |")
    for claim in sorted(claims, key=lambda claim: (FALLS, FAILS, HOLDS, UNCLEAR, OPEN).index(claim["verdict"])):
        print("| " + " | ".join(claim[key] for key in ("verdict", "claim", "where", "paper", "ours")) + " |")
