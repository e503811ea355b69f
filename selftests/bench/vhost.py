# SPDX-License-Identifier: GPL-2.0
"""Measure single rows of the benchmark's vhost section."""

import argparse
import json
import sys
from dataclasses import asdict

from selftests.lab import host

from .vhost_rig import TARGETS
from .vhost_suite import ROWS, run, tables

KERNELS = ("stable", "backports")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m selftests.bench.vhost", description=__doc__)
    add = parser.add_argument
    add("--kernel", choices=KERNELS, help="only this kernel")
    add("--target", choices=TARGETS, action="append", help="only this target; repeatable")
    add("--row", choices=ROWS, action="append", help="only this row; repeatable")
    add("--json", action="store_true", help="print JSON, with every sample, instead of tables")
    return parser.parse_args()


def _output(options: argparse.Namespace) -> str:
    runs = [
        run(kernel, options.target or TARGETS, options.row or ROWS)
        for kernel in KERNELS
        if options.kernel in (None, kernel)
    ]
    if options.json:
        return json.dumps([asdict(results) for results in runs], indent=2)
    return "\n\n".join(table.text(results.kernel) for results in runs for table in tables(results))


def main() -> None:
    try:
        print(_output(_options()))
    except host.LabError as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
