# SPDX-License-Identifier: GPL-2.0
"""Configure and watch the nvmet-fast target."""

__version__ = "0.1.0"
