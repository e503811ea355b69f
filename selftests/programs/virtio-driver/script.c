// SPDX-License-Identifier: GPL-2.0
/*
 * Each TCP connection gets a process of its own, which is one VM with one
 * device, and obeys the commands in the table below. A command is a line of
 * words. An answer, where there is one, is "=" and numbers; bytes follow a line
 * as they are. Anything else that comes back is the process's last words.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <linux/io_uring.h>
#include <linux/userfaultfd.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "copy.h"
#include "driver.h"
#include "load.h"
#include "log.h"
#include "memory.h"

#define LINE_BYTES	1024
#define IOCTL_BYTES	4096
#define COLLECT_MS	100
#define SEPARATORS	"\n "

#define answer(...) \
	answer_all((uint64_t []) { __VA_ARGS__ }, sizeof((uint64_t []) { __VA_ARGS__ }))

static struct device device;
static struct load load;
static pthread_t load_thread;
static int faults;

static void answer_all(const uint64_t *values, size_t size)
{
	putchar('=');
	for (size_t i = 0; i < size / sizeof(*values); i++)
		printf(" %" PRIu64, values[i]);
	putchar('\n');
}

static const char *next_word(void)
{
	const char *word = strtok(NULL, SEPARATORS);

	if (!word)
		errx(1, "a word is missing");
	return word;
}

static uint64_t next_number(void)
{
	return to_number(next_word());
}

static struct ring *next_ring(void)
{
	uint64_t index = next_number();

	if (index >= device.nr_rings)
		errx(1, "no ring %" PRIu64, index);
	return &device.rings[index];
}

/* An address and a size. */
static void *next_range(uint64_t *size)
{
	uint64_t address = next_number();

	*size = next_number();
	return memory_at(address, *size);
}

static void receive(void *to, size_t size)
{
	if (fread(to, 1, size, stdin) != size)
		errx(1, "the input ends early");
}

static void do_open(void)
{
	answer(device_open(&device, next_word()), getpid());
}

static void do_become(void)
{
	uid_t id = next_number();

	if (setgroups(0, NULL) || setgid(id) || setuid(id))
		err(1, "cannot become user %u", id);
}

static void do_realize(void)
{
	const char *type = next_word(), *name = next_word();
	int error = device_realize(&device, type, name, next_number());

	answer(error, device.offered);
}

static void do_start(void)
{
	answer(device_start(&device, next_number()));
}

static void do_stop(void)
{
	answer(device_stop(&device));
}

static void do_close(void)
{
	answer(device_close(&device));
}

static void do_ioctl(void)
{
	static char argument[IOCTL_BYTES];
	uint64_t request = next_number(), size = next_number();

	if (size > sizeof(argument))
		errx(1, "the argument is too large");
	receive(argument, size);
	answer(ioctl(device.fd, request, argument) ? errno : 0);
	fwrite(argument, 1, size, stdout);
}

static void do_plug(void)
{
	uint64_t address = next_number(), size = next_number();

	memory_plug(address, size, next_number());
}

static void do_unplug(void)
{
	memory_unplug(next_number());
}

static void do_table(void)
{
	answer(device_send_table(&device));
}

static void do_poke(void)
{
	uint64_t address = next_number(), size = next_number();

	receive(memory_at(address, size), size);
	copy_follow(address, size);
}

static void do_peek(void)
{
	uint64_t size;
	void *start = next_range(&size);

	answer(size);
	fwrite(start, 1, size, stdout);
}

static void do_fill(void)
{
	uint64_t address = next_number(), size = next_number();

	pattern_fill(memory_at(address, size), size, next_number());
	copy_follow(address, size);
}

static void do_match(void)
{
	uint64_t size;
	void *start = next_range(&size);

	answer(pattern_matching_bytes(start, size, next_number()));
}

static void do_advise(void)
{
	uint64_t size;
	void *start = next_range(&size);

	answer(madvise(start, size, next_number()) ? errno : 0);
}

static void do_protect(void)
{
	uint64_t size;
	void *start = next_range(&size);

	answer(mprotect(start, size, next_number()) ? errno : 0);
}

static void do_withhold(void)
{
	struct uffdio_register area = { .mode = UFFDIO_REGISTER_MODE_MISSING };
	struct uffdio_api api = { .api = UFFD_API };
	uint64_t size;
	int fd;

	area.range.start = (uintptr_t)next_range(&size);
	area.range.len = size;
	faults = syscall(SYS_userfaultfd, O_NONBLOCK);
	if (faults < 0 || ioctl(faults, UFFDIO_API, &api) || ioctl(faults, UFFDIO_REGISTER, &area))
		err(1, "cannot use userfaultfd");
	/* When a process ends, its highest descriptor is released first. Let that be the device. */
	fd = fcntl(device.fd, F_DUPFD, faults);
	if (fd < 0 || close(device.fd))
		err(1, "cannot move the device");
	device.fd = fd;
}

static void do_faulted(void)
{
	answer(poll(&(struct pollfd) { .fd = faults, .events = POLLIN }, 1, next_number()));
}

static void do_supply(void)
{
	close(faults);
}

static void supply_one(uint64_t ms)
{
	struct uffdio_zeropage page = { .range.len = getpagesize() };
	struct uffd_msg fault;

	poll(&(struct pollfd) { .fd = faults, .events = POLLIN }, 1, -1);
	if (read(faults, &fault, sizeof(fault)) != sizeof(fault))
		return;
	usleep(ms * 1000);
	page.range.start = fault.arg.pagefault.address;
	ioctl(faults, UFFDIO_ZEROPAGE, &page);
}

/* From a process that outlives this one, and shares no other file with it. */
static void do_trickle(void)
{
	uint64_t count = next_number(), ms = next_number();
	pid_t pid = fork();

	if (pid < 0)
		err(1, "fork");
	if (pid)
		return;
	/* The parent may be killed after the answer, and must be the one to release the device. */
	close(device.fd);
	answer(getpid());
	fflush(stdout);
	close_range(0, faults - 1, 0);
	close_range(faults + 1, ~0U, 0);
	while (count--)
		supply_one(ms);
	_exit(0);
}

/* Leave a descriptor in a socket that holds itself, for the kernel's collector to release. */
static void abandon(int fd)
{
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(2 * sizeof(int))];
	} control = { .header = { CMSG_LEN(2 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_control = &control, .msg_controllen = sizeof(control) };
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_DGRAM, 0, pair))
		err(1, "socketpair");
	memcpy(CMSG_DATA(&control.header), (int []) { fd, pair[1] }, 2 * sizeof(int));
	if (sendmsg(pair[0], &message, 0) < 0)
		err(1, "sendmsg");
	close(fd);
	close(pair[1]);
	close(pair[0]);
}

static void do_abandon(void)
{
	abandon(device.fd);
}

/* The mapping then keeps the io_uring, and that keeps the device. */
static void do_register(void)
{
	struct io_uring_params params = {};
	int ring = syscall(SYS_io_uring_setup, 1, &params);

	if (ring < 0 ||
	    syscall(SYS_io_uring_register, ring, IORING_REGISTER_FILES, &device.fd, 1) ||
	    mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, ring, IORING_OFF_SQES) == MAP_FAILED)
		err(1, "cannot use io_uring");
}

static void do_collected(void)
{
	int ends[2], rounds = next_number() / COLLECT_MS;
	bool released = false;

	if (pipe(ends))
		err(1, "pipe");
	abandon(ends[1]);
	while (!released && rounds--) {
		close(socket(AF_UNIX, SOCK_DGRAM, 0));	/* starts the collector */
		released = poll(&(struct pollfd) { .fd = ends[0] }, 1, COLLECT_MS) > 0;
	}
	close(ends[0]);
	answer(released);
}

static void do_ring(void)
{
	struct ring *ring = next_ring();

	ring_set_up(ring, next_number());
	answer(ring->desc_address, ring->avail_address, ring->used_address);
}

static void do_add(void)
{
	struct ring *ring = next_ring();

	ring_add(ring, next_number());
}

static void do_publish(void)
{
	ring_publish(next_ring());
}

static void do_take(void)
{
	struct ring *ring = next_ring();
	struct vring_used_elem used = {};
	bool found = ring_wait(ring, next_number());

	if (found)
		used = ring_take(ring);
	answer(found, used.id, used.len);
}

static void do_base(void)
{
	answer(next_ring()->base);
}

static void do_error(void)
{
	struct ring *ring = next_ring();

	answer(signalled(ring->error, next_number()));
}

static void do_changed(void)
{
	answer(signalled(device.config_call, next_number()));
}

static void do_log(void)
{
	uint64_t bytes = next_number();

	answer(log_replace(&device, bytes, next_number()));
}

static void do_logging(void)
{
	answer(log_switch(&device, next_number()));
}

static void do_checked(void)
{
	answer(log_checked_reads());
}

/* Answer with the pages of a range whose part of it passes a test. */
static void answer_pages(bool (*test)(uint64_t address, uint64_t size))
{
	uint64_t address = next_number(), end = address + next_number();

	putchar('=');
	while (address < end) {
		uint64_t size = MIN(PAGE_BYTES - address % PAGE_BYTES, end - address);

		if (test(address, size))
			printf(" %" PRIu64, address / PAGE_BYTES);
		address += size;
	}
	putchar('\n');
}

static bool take_bit(uint64_t address, uint64_t size)
{
	return size && log_take(address / PAGE_BYTES);
}

static void do_dirty(void)
{
	answer_pages(take_bit);
}

static void do_copy(void)
{
	uint64_t address = next_number();

	copy_update(address, next_number());
}

static void do_differing(void)
{
	answer_pages(copy_differs);
}

static void *run_load(void *argument)
{
	load_run(argument);
	return NULL;
}

static void do_load(void)
{
	load = (struct load) { .device = &device };
	load.kind = next_number();
	load.queues = next_number();
	load.depth = next_number();
	load.bytes = next_number();
	load.block_bytes = next_number();
	load.disk_bytes = next_number();
	load_prepare(&load);
	errno = pthread_create(&load_thread, NULL, run_load, &load);
	if (errno)
		err(1, "cannot start the load");
}

static void do_count(void)
{
	answer(__atomic_load_n(&load.completed, __ATOMIC_RELAXED), now_ns());
}

static void do_finish(void)
{
	__atomic_store_n(&load.stopping, true, __ATOMIC_RELAXED);
	pthread_join(load_thread, NULL);
	answer(load.completed);
}

static const struct {
	const char *name;
	void (*run)(void);
} commands[] = {
	{ "open", do_open },		/* PATH = errno, process */
	{ "become", do_become },	/* USER */
	{ "realize", do_realize },	/* TYPE NAME QUEUES = errno, features */
	{ "start", do_start },		/* FEATURES = errno */
	{ "stop", do_stop },		/* = errno */
	{ "close", do_close },		/* = errno */
	{ "ioctl", do_ioctl },		/* REQUEST SIZE, bytes = errno, bytes */
	{ "plug", do_plug },		/* ADDRESS SIZE KIND */
	{ "unplug", do_unplug },	/* ADDRESS */
	{ "table", do_table },		/* = errno */
	{ "poke", do_poke },		/* ADDRESS SIZE, bytes */
	{ "peek", do_peek },		/* ADDRESS SIZE = size, bytes */
	{ "fill", do_fill },		/* ADDRESS SIZE SEED */
	{ "match", do_match },		/* ADDRESS SIZE SEED = bytes that match */
	{ "advise", do_advise },	/* ADDRESS SIZE ADVICE = errno */
	{ "protect", do_protect },	/* ADDRESS SIZE PROTECTION = errno */
	{ "withhold", do_withhold },	/* ADDRESS SIZE: page faults there do not end */
	{ "faulted", do_faulted },	/* MS = whether one waits */
	{ "supply", do_supply },	/* they end after all, with zeroes */
	{ "trickle", do_trickle },	/* COUNT MS = a process that ends so many, slowly */
	{ "abandon", do_abandon },	/* have a kernel thread close the device */
	{ "register", do_register },	/* the device with an io_uring */
	{ "collected", do_collected },	/* MS = whether one closes a pipe in that way */
	{ "ring", do_ring },		/* RING SIZE = its three addresses */
	{ "add", do_add },		/* RING HEAD */
	{ "publish", do_publish },	/* RING */
	{ "take", do_take },		/* RING MS = found, head, length */
	{ "base", do_base },		/* RING = what the last stop gave */
	{ "error", do_error },		/* RING MS = whether the device has signalled one */
	{ "changed", do_changed },	/* MS = whether the configuration has */
	{ "log", do_log },		/* BYTES TOLD_BYTES = errno */
	{ "logging", do_logging },	/* ON = errno */
	{ "droplog", log_drop_pages },
	{ "unmaplog", log_unmap },
	{ "dirty", do_dirty },		/* ADDRESS SIZE = pages whose bits were set, until now */
	{ "checked", do_checked },	/* = reads of the load whose bits were looked for */
	{ "copy", do_copy },		/* ADDRESS SIZE */
	{ "differing", do_differing },	/* ADDRESS SIZE = pages that differ from the copy */
	{ "load", do_load },		/* KIND QUEUES DEPTH BYTES BLOCK_BYTES DISK_BYTES */
	{ "count", do_count },		/* = completions, clock in ns */
	{ "finish", do_finish },	/* = completions */
};

static void obey(const char *name)
{
	for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++) {
		if (!strcmp(name, commands[i].name)) {
			commands[i].run();
			fflush(stdout);
			return;
		}
	}
	errx(1, "no command %s", name);
}

static void serve(int connection)
{
	char line[LINE_BYTES];

	setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int) { 1 }, sizeof(int));
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(connection, fd);
	/* Unbuffered, errx() writes in pieces, and another thread's answer could come between. */
	setlinebuf(stderr);
	while (fgets(line, sizeof(line), stdin))
		obey(strtok(line, SEPARATORS) ?: "");
}

int script_main(char **arguments)
{
	struct sockaddr_in address = {
		.sin_family = AF_INET,
		.sin_port = htons(to_number(arguments[0])),
	};
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	pid_t pid;

	if (listener < 0 ||
	    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int) { 1 }, sizeof(int)) ||
	    bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, SOMAXCONN))
		err(1, "cannot listen");
	/* Go into the background only now, so that the caller can connect at once. */
	pid = fork();
	if (pid < 0)
		err(1, "fork");
	if (pid) {
		printf("%d\n", pid);
		return 0;
	}
	signal(SIGCHLD, SIG_IGN);
	for (;;) {
		int connection = accept(listener, NULL, NULL);

		if (connection < 0)
			err(1, "accept");
		if (!fork()) {
			close(listener);
			serve(connection);
			return 0;
		}
		close(connection);
	}
}
