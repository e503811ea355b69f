# SPDX-License-Identifier: GPL-2.0
# Loaded on first use. The script comes from the installed click, whose protocol it speaks.
env _NVMETCTL_COMPLETE=fish_source nvmetctl | source
