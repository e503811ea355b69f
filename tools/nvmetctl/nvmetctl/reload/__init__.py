# SPDX-License-Identifier: GPL-2.0
"""Replacing the loaded modules with the installed ones, while hosts and VMs stay connected."""
