# SPDX-License-Identifier: GPL-2.0
"""Seeing what the target does: statistics, events and the host's fitness. Changes nothing."""
