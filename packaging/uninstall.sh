#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Undo install.sh. The saved configuration and reservations stay, as does a target that is in use.
cd "$(dirname "$0")/.." || exit
. packaging/common.sh
. packaging/system.sh

[ -z "${DESTDIR-}" ] || die "DESTDIR is only for staging an installation: delete that folder instead."
require_root_and_no_packages

# First, or "modprobe nvmet" would name a module that is gone.
rm -f /etc/modprobe.d/{nvmet,vhost}-fast-takeover.conf
rm -f /etc/systemd/system/nvmet.service.d/nvmet-fast-takeover.conf

if [ -e "$MANIFEST" ]; then
	remove_files <"$MANIFEST"
	rm -r "$LOCAL/lib/nvmetctl"
	reload_managers
fi
for version in $(installed_versions); do
	remove_version "$version"
done
rm -f /var/log/nvmet-fast-make.log

# The kernel refuses to unload a target that has any configuration.
for module in nvmet_fast_tcp nvmet_fast_rdma nvmet_fast vhost_fast blkfast vhost_fast_lio; do
	if [ -d /sys/module/$module ] && ! rmmod $module 2>/dev/null; then
		echo "The target is in use, and keeps running until the machine reboots."
		break
	fi
done
if [ -d /etc/nvmet-fast ]; then
	echo "The saved configuration in /etc/nvmet-fast was kept."
fi
if [ -d /var/lib/nvmet-fast ]; then
	echo "The stored reservations in /var/lib/nvmet-fast were kept."
fi
