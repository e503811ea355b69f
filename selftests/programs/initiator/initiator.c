// SPDX-License-Identifier: GPL-2.0
/*
 * An NVMe/TCP load generator. It prints 0 once it is connected, keeps every
 * queue at the given depth, and answers each letter on standard input with a
 * number:
 *
 *   c  the commands completed so far
 *   f  as c, after ending rate=N and filling the queues
 *   m  the median latency in ns since the last m or n, of the latest 65536 at most
 *   n  likewise, the 99th percentile
 *   p  as c, after ending the load; the connections stay
 *
 * At the end of its input it waits for the commands in flight and exits.
 *
 * Every 64-bit word that it writes holds its own offset on the disk, inverted.
 * The options are:
 *
 *   verify   that is also what every read must return
 *   digests  use header and data digests
 *   psk=HEX  use TLS, with the identity "NVMe0R01 HOST_NQN NQN"
 *   rate=N   start N commands a second, at random, instead of keeping the queues full
 *   smallest=N  mix sizes that double from N up to BYTES, each half as frequent as the one before
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "controller.h"

#define USAGE "usage: initiator ADDRESS PORT NQN CONNECTIONS DEPTH BYTES READ_PERCENT [OPTION]..."

#define NS_PER_SECOND		1000000000ULL
/* Linux's defaults. */
#define QUEUE_ENTRIES		128
#define KEEP_ALIVE_NS		2500000000ULL
/* A prime: stepping by it scatters the I/O, and visits each place once a lap. */
#define STRIDE			2654435761ULL
#define LATENCY_SAMPLES		65536

struct io {
	struct request request;		/* first, for io_done() */
	struct queue *queue;
	uint64_t offset;
	uint64_t started;
};

static struct controller controller;

static struct {
	unsigned int depth, bytes, smallest, read_percent, rate;
	struct io *ios;			/* by queue, then by command id */
	unsigned int last_queue;
	uint64_t next_arrival;
	bool verify, stopping;
	uint64_t place, places;
	uint64_t submitted, completed;
	uint64_t last_completion;
	uint64_t latencies[LATENCY_SAMPLES];
	uint64_t samples;
} load;

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

static uint64_t pattern(const struct io *io, size_t word)
{
	return ~(io->offset + word * sizeof(uint64_t));
}

static unsigned int next_size(void)
{
	unsigned int size = load.smallest;

	if (!size)
		return load.bytes;
	/* Starting again after the largest keeps the proportions exact. */
	while (random() % 2)
		size = 2 * size > load.bytes ? load.smallest : 2 * size;
	return size;
}

static void io_start(struct io *io)
{
	struct request *request = &io->request;
	uint64_t *words = request->data;
	uint64_t block;

	load.place = (load.place + STRIDE) % load.places;
	io->offset = load.place * load.bytes;
	block = io->offset >> controller.block_shift;

	request->length = next_size();
	request->to_target = random() % 100 >= load.read_percent;
	request->command.opcode = request->to_target ? OP_WRITE : OP_READ;
	request->command.cdw10 = block;
	request->command.cdw11 = block >> 32;
	request->command.cdw12 = (request->length >> controller.block_shift) - 1;
	if (request->to_target)
		for (size_t i = 0; i < request->length / sizeof(*words); i++)
			words[i] = pattern(io, i);

	load.submitted++;
	io->started = now();
	queue_submit(io->queue, request);
}

static void io_done(struct request *request)
{
	struct io *io = (struct io *)request;
	const uint64_t *words = request->data;

	load.completed++;
	load.last_completion = now();
	load.latencies[load.samples++ % LATENCY_SAMPLES] = load.last_completion - io->started;
	if (load.verify && !request->to_target)
		for (size_t i = 0; i < request->length / sizeof(*words); i++)
			if (words[i] != pattern(io, i))
				errx(1, "wrong data at byte %lu", ~pattern(io, i));
	if (!load.stopping && !load.rate)
		io_start(io);
}

/* The queues take turns. */
static struct io *next_idle_io(void)
{
	for (unsigned int i = 0; i < controller.io_queues; i++) {
		struct io *io;

		load.last_queue = (load.last_queue + 1) % controller.io_queues;
		io = load.ios + load.last_queue * load.depth;
		for (unsigned int id = 0; id < load.depth; id++)
			if (!io[id].request.in_flight)
				return &io[id];
	}
	return NULL;
}

/* Start the commands that have arrived. Return how long to wait for the next, in ns. */
static uint64_t start_arrivals(uint64_t longest)
{
	while (load.rate && !load.stopping) {
		uint64_t time = now();
		struct io *io;

		if (time < load.next_arrival)
			return MIN(load.next_arrival - time, longest);
		io = next_idle_io();
		if (!io)
			break;
		io_start(io);
		queue_transmit(io->queue);
		load.next_arrival += (uint64_t)(-log(1 - drand48()) * NS_PER_SECOND / load.rate);
	}
	return longest;
}

static void start_load(void)
{
	struct io *io = allocate(controller.io_queues * load.depth, sizeof(*io));

	load.places = (controller.blocks << controller.block_shift) / load.bytes;
	if (!load.places || load.bytes > controller.max_transfer ||
	    (load.bytes | load.smallest) % (1U << controller.block_shift))
		errx(1, "the namespace cannot take I/O of %u bytes", load.bytes);

	load.ios = io;
	load.last_completion = now();
	load.next_arrival = now();
	srand48(1);
	for (unsigned int queue = 1; queue <= controller.io_queues; queue++) {
		for (unsigned int id = 0; id < load.depth; id++, io++) {
			io->queue = &controller.queues[queue];
			io->request = (struct request) {
				.command = { .id = id, .nsid = NSID },
				.data = allocate(1, load.bytes),
				.done = io_done,
			};
			if (!load.rate)
				io_start(io);
		}
	}
}

/* Wait for events and handle them; return whether @input has become readable. */
static bool turn(int input)
{
	static uint64_t last_keep_alive;
	unsigned int queues = controller.io_queues + 1;
	static struct pollfd *pollfds;
	uint64_t wait = start_arrivals(KEEP_ALIVE_NS), time = now();
	struct timespec timeout = { wait / NS_PER_SECOND, wait % NS_PER_SECOND };

	if (load.completed < load.submitted &&
	    time - load.last_completion > TIMEOUT_SECONDS * NS_PER_SECOND)
		errx(1, "the target has stopped answering");
	if (time - last_keep_alive >= KEEP_ALIVE_NS) {
		last_keep_alive = time;
		controller_keep_alive(&controller);
	}

	if (!pollfds)
		pollfds = allocate(queues + 1, sizeof(*pollfds));
	for (unsigned int i = 0; i < queues; i++)
		pollfds[i] = queue_pollfd(&controller.queues[i]);
	pollfds[queues] = (struct pollfd) { .fd = input, .events = POLLIN };
	if (ppoll(pollfds, queues + 1, &timeout, NULL) < 0)
		err(1, "poll");
	for (unsigned int i = 0; i < queues; i++)
		if (pollfds[i].revents)
			queue_service(&controller.queues[i]);
	return pollfds[queues].revents;
}

static void fill_queues(void)
{
	struct io *io;

	load.rate = 0;
	while ((io = next_idle_io())) {
		io_start(io);
		queue_transmit(io->queue);
	}
}

static void stop_load(void)
{
	load.stopping = true;
	while (load.completed < load.submitted)
		turn(-1);
}

static int compare(const void *left, const void *right)
{
	const uint64_t *a = left, *b = right;

	return (*a > *b) - (*a < *b);
}

static uint64_t take_percentile(unsigned int percent)
{
	size_t count = load.samples < LATENCY_SAMPLES ? load.samples : LATENCY_SAMPLES;

	if (!count)
		errx(1, "no command has completed, so there is no latency");
	qsort(load.latencies, count, sizeof(*load.latencies), compare);
	load.samples = 0;
	return load.latencies[count * percent / 100];
}

static uint64_t answer(char question)
{
	switch (question) {
	case 'c':
		return load.completed;
	case 'f':
		fill_queues();
		return load.completed;
	case 'm':
		return take_percentile(50);
	case 'n':
		return take_percentile(99);
	case 'p':
		stop_load();
		return load.completed;
	default:
		errx(2, "unknown request %#x", question);
	}
}

static unsigned int parse_number(const char *text, unsigned int least, unsigned int most)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (end == text || *end || value < least || value > most)
		errx(2, "%s is not a number from %u to %u", text, least, most);
	return value;
}

static void parse_option(const char *option)
{
	static char identity[sizeof("NVMe0R01 " HOST_NQN " ") + NQN_MAX_LENGTH];

	if (!strcmp(option, "verify")) {
		load.verify = true;
	} else if (!strcmp(option, "digests")) {
		controller.digests = true;
	} else if (!strncmp(option, "rate=", strlen("rate="))) {
		load.rate = parse_number(option + strlen("rate="), 1, 10000000);
	} else if (!strncmp(option, "smallest=", strlen("smallest="))) {
		load.smallest = parse_number(option + strlen("smallest="), 512, load.bytes);
	} else if (!strncmp(option, "psk=", strlen("psk="))) {
		snprintf(identity, sizeof(identity), "NVMe0R01 %s %s", HOST_NQN,
			 controller.subsystem);
		stream_use_psk(identity, option + strlen("psk="));
	} else {
		errx(2, USAGE);
	}
}

static void parse_arguments(int argc, char **argv)
{
	if (argc < 8 || strlen(argv[3]) > NQN_MAX_LENGTH ||
	    !inet_pton(AF_INET, argv[1], &controller.address.sin_addr))
		errx(2, USAGE);
	controller.address.sin_family = AF_INET;
	controller.address.sin_port = htons(parse_number(argv[2], 1, 65535));
	controller.subsystem = argv[3];
	controller.io_queues = parse_number(argv[4], 1, 512);
	load.depth = parse_number(argv[5], 1, QUEUE_ENTRIES - 1);
	load.bytes = parse_number(argv[6], 512, 32 << 20);
	load.read_percent = parse_number(argv[7], 0, 100);
	controller.entries = QUEUE_ENTRIES;
	for (int i = 8; i < argc; i++)
		parse_option(argv[i]);
}

int main(int argc, char **argv)
{
	char question;

	parse_arguments(argc, argv);
	setlinebuf(stdout);
	controller_connect(&controller);
	start_load();
	puts("0");
	for (;;) {
		if (!turn(STDIN_FILENO))
			continue;
		if (read(STDIN_FILENO, &question, 1) != 1)
			break;
		printf("%lu\n", answer(question));
	}
	stop_load();
	return 0;
}
