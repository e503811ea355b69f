# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What install.sh and uninstall.sh both do to the running system.

require_root_and_no_packages() {
	local package state

	[ "$EUID" = 0 ] || die "This needs root: run it with sudo."
	for package in nvmet-fast-dkms nvmetctl; do
		if [[ -e /usr/share/nvmet-fast-dkms || -e /usr/lib/nvmetctl ]] &&
			rpm --quiet -q $package 2>/dev/null; then
			die "nvmet-fast is installed as a package here, so nothing was changed." \
				"To remove it: dnf remove nvmet-fast-dkms nvmetctl"
		fi
		state=$(dpkg-query -W -f '${db:Status-Status}' $package 2>/dev/null) || continue
		case $state in
		not-installed | config-files) ;;
		*) die "nvmet-fast is installed as a package here, so nothing was changed." \
			"To remove it: apt remove nvmet-fast-dkms nvmetctl" ;;
		esac
	done
}

# The DKMS versions that install.sh has made.
installed_versions() {
	local folder

	for folder in /usr/src/nvmet-fast-*+src.*; do
		echo "${folder#/usr/src/nvmet-fast-}"
	done
}

remove_version() {
	if [ -n "$(dkms status "nvmet-fast/$1")" ]; then
		dkms remove "nvmet-fast/$1" --all
	fi
	rm -r "/usr/src/nvmet-fast-$1"
}

# Remove the installed files named on standard input, and those of our folders that this empties.
remove_files() {
	local file folder

	while read -r file; do
		if [[ $file == *.service && -e $file ]] && command -v systemctl >/dev/null; then
			# Not stopped: hosts may be using what the unit set up.
			systemctl --quiet disable "${file##*/}"
		fi
		rm -f "$file"
		folder=${file%/*}
		while [[ $folder == *@(/nvmetctl*|/nvmet-fast*|.service.d) ]] &&
			rmdir "$folder" 2>/dev/null; do
			folder=${folder%/*}
		done
	done
}

reload_managers() {
	if [ -d /run/systemd/system ]; then
		systemctl daemon-reload
	fi
	if [ -S /run/udev/control ]; then
		udevadm control --reload
	fi
}
