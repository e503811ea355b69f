# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the torture's scripts have to hand. They run in the guest, where a process is dear.

changes=()

# change FILE VALUE: write it until `restore`.
change() {
	changes=("$1" "$(<"$1")" "${changes[@]}")
	insist put "$1" "$2"
}

restore() {
	set -- "${changes[@]}"
	changes=()
	while (($#)); do
		insist put "$1" "$2"
		shift 2
	done
}

# Nobody writes to this pipe.
sleep() {
	read -rt "$1" <>/var/tmp/torture/pipe || true
}

put() {
	echo "$2" >"$1"
}

allocations_fail() {
	local knob

	for knob in /sys/kernel/debug/{failslab,fail_page_alloc}/probability; do
		[ ! -e "$knob" ] || [ "$(<"$knob")" = 0 ] || return 0
	done
	return 1
}

# insist COMMAND...: it may fail only while allocations do.
insist() {
	until "$@" 2>/dev/null; do
		if ! allocations_fail; then
			"$@"
			return
		fi
		sleep 0.3
	done
}

# put_in_pause FILE VALUE: a pause is refused while the disk is slow to finish what it has.
put_in_pause() {
	local deadline=$((SECONDS + 60))

	until put "$@" 2>/dev/null; do
		((SECONDS < deadline)) || put "$@"
		sleep 0.3
	done
}

# A module is in use until its last request has drained and its last VM has noticed.
unload() {
	local module deadline=$((SECONDS + 90))

	for module; do
		until rmmod "$module" 2>/dev/null; do
			((SECONDS < deadline)) || rmmod "$module"
			sleep 0.2
		done
	done
}

# inject NAME PERCENT SECONDS: cause a kind of fault, for longer if none has come, and count them.
inject() {
	local knobs=/sys/kernel/debug/$1 plenty=1000000000

	change "$knobs/verbose" 0
	change "$knobs/times" "$plenty"
	change "$knobs/probability" "$2"
	sleep "$3"
	for _ in {1..10}; do
		[ "$(<"$knobs/times")" = "$plenty" ] || break
		sleep 1
	done
	put "$knobs/probability" 0
	echo "injected $1 $((plenty - $(<"$knobs/times")))"
	restore
}

# aim NAME MODULE TEXT_BYTES FRAMES: spare what does not have the module among so many callers.
aim() {
	local knobs=/sys/kernel/debug/$1 start

	start=$(<"/sys/module/$2/sections/.text")
	change "$knobs/require-start" "$start"
	printf -v start %#x $((start + $3))
	change "$knobs/require-end" "$start"
	change "$knobs/stacktrace-depth" "$4"
	change "$knobs/ignore-gfp-wait" 0
}

# dm_table NAME LINE
dm_table() {
	dmsetup reload "$1" --table "$2"
	dmsetup resume --noudevsync --nolockfs "$1"
}

# One line for each fabrics controller: its name, port, state, id, and I/Os so far.
controllers() {
	local folder address state id stat reads writes

	for folder in /sys/class/nvme-fabrics/ctl/nvme*; do
		read -r address <"$folder/address" || continue
		read -r state <"$folder/state" || continue
		read -r id <"$folder/cntlid" || continue
		address=${address#*trsvcid=}
		reads=0 writes=0
		for stat in "$folder"/nvme*n*/stat; do
			read -r reads _ _ _ writes _ <"$stat" || true
		done
		echo "controller ${folder##*/} ${address%%,*} ${state// /-} $id $((reads + writes))"
	done 2>/dev/null
}

# An initiator that is deleting a controller ignores the loss of its connection, so the commands in
# flight end only by their timeout. The controllers that replace these get the long one again.
let_rdma_commands_time_out() {
	local controller path

	for controller in /sys/class/nvme/*; do
		[ "$(<"$controller/transport")" = rdma ] || continue
		for path in "$controller"/nvme*n*/queue/io_timeout; do
			put "$path" 30000
		done
	done
}
