# SPDX-License-Identifier: GPL-2.0
"""The lab: Debian guests under QEMU, the only place where the modules are loaded."""
