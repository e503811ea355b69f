# SPDX-License-Identifier: GPL-2.0
"""The torture test: verifying load on every transport, while everything around it fails."""
