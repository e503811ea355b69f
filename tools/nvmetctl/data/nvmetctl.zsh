#compdef nvmetctl
# SPDX-License-Identifier: GPL-2.0
# Loaded on first use. The script comes from the installed click, whose protocol it speaks.
eval "$(_NVMETCTL_COMPLETE=zsh_source nvmetctl)"
_nvmetctl_completion "$@"
