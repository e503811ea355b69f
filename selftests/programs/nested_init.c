// SPDX-License-Identifier: GPL-2.0
/*
 * The nested guest's only program. Until a line arrives on the console, it
 * writes the start of each disk, flushes it and reads it back, and prints
 * "DISK ROUND CAPACITY" after each round and "DISK done ROUND" after the last.
 * A round's data is the driver's pattern, with the round as its seed.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BYTES		(128 * 1024)
#define WORDS		(BYTES / sizeof(uint64_t))
#define PIECES		8
#define GOLDEN_RATIO	0x9e3779b97f4a7c15ULL

static const unsigned int piece_bytes[PIECES] = {
	512, 3584, 4096, 8192, 65536, 1024, 15360, 32768
};

static uint64_t written[WORDS] __attribute__((aligned(4096)));
static uint64_t seen[WORDS] __attribute__((aligned(4096)));

/* All pieces at once, and last first, so that the block layer does not join them. */
static void transfer(aio_context_t context, int fd, int operation, void *data)
{
	struct iocb requests[PIECES];
	struct io_event events[PIECES];
	uint64_t offset = BYTES;

	for (int i = 0; i < PIECES; i++) {
		offset -= piece_bytes[i];
		requests[i] = (struct iocb) {
			.aio_data = piece_bytes[i],
			.aio_lio_opcode = operation,
			.aio_fildes = fd,
			.aio_buf = (uintptr_t)data + offset,
			.aio_nbytes = piece_bytes[i],
			.aio_offset = offset,
		};
		if (syscall(SYS_io_submit, context, 1, &(struct iocb *) { &requests[i] }) != 1)
			err(1, "FAILED to submit");
	}
	if (syscall(SYS_io_getevents, context, PIECES, PIECES, events, NULL) != PIECES)
		err(1, "FAILED to wait");
	for (int i = 0; i < PIECES; i++) {
		if ((uint64_t)events[i].res != events[i].data)
			errx(1, "FAILED with %lld", events[i].res);
	}
}

static void exercise(const char *disk)
{
	struct pollfd console = { .fd = STDIN_FILENO, .events = POLLIN };
	aio_context_t context = 0;
	uint64_t round = 0;
	int fd;

	while ((fd = open(disk, O_RDWR | O_DIRECT)) < 0)
		usleep(500000);
	if (syscall(SYS_io_setup, PIECES, &context))
		err(1, "FAILED to set up");
	while (!poll(&console, 1, 0)) {
		round++;
		for (uint64_t i = 0; i < WORDS; i++)
			written[i] = (i * sizeof(uint64_t) + (round << 32) + 1) * GOLDEN_RATIO;
		transfer(context, fd, IOCB_CMD_PWRITE, written);
		if (fdatasync(fd))
			err(1, "FAILED to flush %s", disk);
		transfer(context, fd, IOCB_CMD_PREAD, seen);
		for (uint64_t i = 0; i < WORDS; i++) {
			if (seen[i] != written[i])
				errx(1, "FAILED to verify word %lu of %s", i, disk);
		}
		dprintf(STDOUT_FILENO, "%s %lu %ld\n", disk, round, lseek(fd, 0, SEEK_END));
	}
	dprintf(STDOUT_FILENO, "%s done %lu\n", disk, round);
}

/* Looking at all 256 targets would take most of the boot. */
static void scan_lun_0(void)
{
	int fd;

	if (mount("sys", "/sys", "sysfs", 0, NULL))
		err(1, "FAILED to mount /sys");
	fd = open("/sys/class/scsi_host/host0/scan", O_WRONLY);
	if (fd < 0 && errno == ENOENT)
		return;
	if (fd < 0 || dprintf(fd, "0 1 0") < 0)
		err(1, "FAILED to scan");
}

int main(void)
{
	pid_t child;

	if (mount("dev", "/dev", "devtmpfs", 0, NULL))
		err(1, "FAILED to mount /dev");
	scan_lun_0();
	child = fork();
	if (child < 0)
		err(1, "FAILED to fork");
	exercise(child ? "/dev/sda" : "/dev/vda");
	for (;;)
		pause();
}
