# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# The end of every installation: say how to change over if another build is loaded.
if [ -d /sys/module/blkfast ] &&
	[ "$(cat /sys/module/blkfast/parameters/build 2>/dev/null || echo unknown)" != \
		"$(modinfo -F build blkfast 2>/dev/null)" ]; then
	cat <<-EOF
		The modules of another build are loaded, and stay in use until the next boot. Until then
		no further one can be loaded, for another transport or for VMs. To change over now, run:
		  nvmetctl reload
	EOF
fi
