// SPDX-License-Identifier: GPL-2.0
/*
 * The range locks of compare and write, on one store with two volumes that overlap. The input
 * decides what is submitted, when grants arrive, and when and how the disk finishes.
 *
 * From its read to the end of its write, a compare shares its bytes with no other request. It
 * writes only after a match. A write that meets no compare starts at once. In the end every request
 * has ended once, and no lock is left.
 */
#include "../../drivers/blkfast/io/lock.h"
#include "input.h"

/* More than the store lists compares at a time. */
#define MAX_REQUESTS	320
#define MAX_STEPS	128

struct request {
	struct blkfast_request io;
	u64 start;		/* in the store */
	bool matches, has_read, wrote, ended;
};

struct set {
	struct request *at[MAX_REQUESTS];
	unsigned int count;
};

static struct {
	struct request requests[MAX_REQUESTS];
	unsigned int nr_requests, nr_compares;
	struct set posted, at_disk;
	struct blkfast_volume volumes[2];
	struct blkfast_source sources[2];
	struct blkfast_counters counters;
	struct blkfast_locks locks;
} world;

static struct blkfast_poller poller;
/* A request's own buffer and its scratch buffer are only told apart. */
static struct blkfast_buf *const own = (void *)8, *const scratch = (void *)16;

static struct request *to_request(const struct blkfast_request *io)
{
	return container_of(io, struct request, io);
}

static bool compares(const struct request *request)
{
	return request->io.flags & BLKFAST_COMPARE;
}

static bool overlap(const struct request *a, const struct request *b)
{
	return max(a->start, b->start) < min(a->start + a->io.len, b->start + b->io.len);
}

static struct request *pick(struct set *set, unsigned int index)
{
	struct request **place = &set->at[index % set->count], *request = *place;

	*place = set->at[--set->count];
	return request;
}

/* A compare goes from its read to its write in one call, so it is at the disk all that time. */
static void reach_disk(struct blkfast_request *io)
{
	struct request *request = to_request(io);

	assert(!request->ended && !request->wrote && !world.locks.lock.held);
	for (unsigned int i = 0; i < world.at_disk.count; i++) {
		const struct request *other = world.at_disk.at[i];

		assert(!(compares(request) || compares(other)) || !overlap(request, other));
	}
	request->wrote = io->op != BLKFAST_READ;
	assert(io->buf == (request->wrote ? own : scratch));
	if (compares(request))
		assert(request->wrote ? request->has_read && request->matches : !request->has_read);
	world.at_disk.at[world.at_disk.count++] = request;
}

static const struct blkfast_backend backend = { .submit = reach_disk };

size_t blkfast_buf_mismatch(const struct blkfast_buf *expected, const struct blkfast_buf *found,
			    size_t len)
{
	assert(found == scratch);
	return ((const struct request *)expected)->matches ? len : 0;
}

void blkfast_source_post_remote(struct blkfast_source *src, struct blkfast_msg *msg)
{
	world.posted.at[world.posted.count++] = container_of(msg, struct request, io.msg);
}

static void finish(struct blkfast_request *io, int error)
{
	(error ? world.counters.failed : world.counters.ios)[io->op]++;
	to_request(io)->has_read |= io->op == BLKFAST_READ && !error;
	io->done(io, error);
}

static void ended(struct blkfast_msg *msg)
{
	struct blkfast_request *io = container_of(msg, struct blkfast_request, msg);

	finish(io, io->error);
}

void blkfast_request_end(struct blkfast_request *io, int error)
{
	io->error = error;
	io->msg.fn = ended;
	blkfast_source_post_remote(io->source, &io->msg);
}

int blkfast_request_check(const struct blkfast_request *io)
{
	return io->source->stopping ? -ECANCELED : 0;
}

void blkfast_submit_compare(struct blkfast_request *io)
{
	world.counters.started[io->op]++;
	blkfast_lock_and_start(io);
}

static void done(struct blkfast_request *io, int error)
{
	struct request *request = to_request(io);

	assert(!request->ended && io->buf == own && (error || request->wrote));
	assert((error == -EBADMSG) == (request->has_read && !request->matches));
	request->ended = true;
	world.nr_compares -= compares(request);
}

static void submit(u8 kind, u8 where)
{
	static const enum blkfast_op ops[] = { BLKFAST_WRITE, BLKFAST_ZERO, BLKFAST_DISCARD };
	struct request *request = &world.requests[world.nr_requests++];
	struct blkfast_volume *vol = &world.volumes[where & 1];

	*request = (struct request) {
		.io = {
			.source = &world.sources[where >> 1 & 1], .volume = vol, .buf = own,
			.offset = (where >> 2 & 7) * SZ_512, .len = (1 + (where >> 5) % 4) * SZ_512,
			.op = ops[kind % ARRAY_SIZE(ops)], .done = done,
		},
		.matches = kind & 1,
	};
	request->start = vol->extent.start + request->io.offset;
	if (kind >= ARRAY_SIZE(ops)) {
		world.nr_compares++;
		blkfast_compare_and_write(&request->io, (void *)request, scratch);
		return;
	}
	world.counters.started[request->io.op]++;
	blkfast_lock_and_start(&request->io);
	assert(request->wrote || world.nr_compares || request->io.source->stopping);
}

static void deliver(u8 index)
{
	struct request *request = pick(&world.posted, index);

	request->io.msg.fn(&request->io.msg);
}

static void act(u8 action, u8 choice)
{
	if (action == 255) {
		world.sources[1].stopping = true;
	} else if (action == 254) {
		while (world.nr_requests < MAX_REQUESTS - MAX_STEPS / 2 + choice % 16)
			submit(3, choice * world.nr_requests);
	} else if (action % 4 == 0 && world.posted.count) {
		deliver(choice);
	} else if (action % 4 < 2 && world.at_disk.count) {
		finish(&pick(&world.at_disk, choice)->io, action >= 224 ? -EIO : 0);
	} else if (world.nr_requests < MAX_REQUESTS) {
		submit(action / 4 % 6, choice);
	}
}

int LLVMFuzzerTestOneInput(const u8 *bytes, size_t len)
{
	struct input in = { bytes, len };

	memset(&world.nr_requests, 0, sizeof(world) - sizeof(world.requests));
	blkfast_locks_init(&world.locks);
	for (int i = 0; i < 2; i++) {
		world.sources[i].poller = &poller;
		world.volumes[i].backend = &backend;
		world.volumes[i].locks = &world.locks;
		world.volumes[i].counters = &world.counters;
		world.volumes[i].extent.start = i * SZ_2K;
	}
	for (int steps = 0; in.left && steps < MAX_STEPS; steps++) {
		u8 action = take_byte(&in);

		act(action, take_byte(&in));
	}
	while (world.posted.count || world.at_disk.count)
		act(0, 0);

	for (unsigned int i = 0; i < world.nr_requests; i++)
		assert(world.requests[i].ended);
	assert(list_empty(&world.locks.shared) && list_empty(&world.locks.exclusive));
	assert(!world.locks.nr_exclusive && !world.counters.locking);
	for (int op = 0; op < BLKFAST_NR_OPS; op++)
		assert(!blkfast_op_in_flight(&world.counters, op));
	return 0;
}
