# SPDX-License-Identifier: GPL-2.0
"""The lab, the end-to-end tests, the demonstration and the benchmark."""
