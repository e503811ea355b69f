# SPDX-License-Identifier: GPL-2.0
"""The commands that configure. Each edits the model and leaves the rest to target.py."""
