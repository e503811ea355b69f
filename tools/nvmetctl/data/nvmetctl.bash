# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Loaded on first use. The script comes from the installed click, whose protocol it speaks.
eval "$(_NVMETCTL_COMPLETE=bash_source nvmetctl)"
