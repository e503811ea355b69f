// SPDX-License-Identifier: GPL-2.0
/*
 * The way of a request through blkfast, and disks that finish it when the fuzzer says. The shared
 * disk keeps the first 8 bytes of each block, its tag. All else reads as zeroes.
 */
#include "../../../drivers/blkfast/io/lock.h"
#include "../../../drivers/nvmet-fast/core/ctrl.h"
#include "commands.h"

#define MAX_REQUESTS	1024
#define NR_TAGS		32

struct requests {
	struct blkfast_request *at[MAX_REQUESTS];
	unsigned int count;
};

static struct requests submitted, held, at_disk;
static u64 tags[NR_TAGS];
static bool paused, completing;

void disks_reset(void)
{
	assert(!submitted.count);
	memset(tags, 0, sizeof(tags));
}

static void add(struct requests *list, struct blkfast_request *io)
{
	list->at[list->count++] = io;
}

/* Returns whether the request was on the list. */
static bool drop(struct requests *list, const struct blkfast_request *io)
{
	for (unsigned int i = 0; i < list->count; i++) {
		if (list->at[i] == io) {
			list->at[i] = list->at[--list->count];
			return true;
		}
	}
	return false;
}

static bool has_tag(const struct blkfast_volume *vol, u64 block)
{
	return vol->label.unit == SHARED_NSID && block < NR_TAGS;
}

/* Of the request's first block. */
u64 disk_tag(const struct blkfast_request *io)
{
	u64 block = io->offset >> io->volume->block_shift;

	return has_tag(io->volume, block) ? tags[block] : 0;
}

u64 buffer_tag(const struct blkfast_buf *buf, size_t offset)
{
	size_t len = sizeof(u64);

	return get_unaligned_le64(blkfast_buf_at(buf, offset, &len));
}

static void move_data(struct blkfast_request *io)
{
	u8 shift = io->volume->block_shift;
	u64 block = io->offset >> shift;

	if (io->op == BLKFAST_FLUSH || io->buf == blkfast_zeroes)
		return;
	if (io->op == BLKFAST_READ)
		blkfast_buf_zero(io->buf, io->len);
	for (u64 at = 0; at < io->len && has_tag(io->volume, block); at += BIT(shift)) {
		u64 *tag = &tags[block++];

		if (io->op == BLKFAST_READ)
			blkfast_buf_write(io->buf, at, tag, sizeof(*tag));
		else
			*tag = io->op == BLKFAST_WRITE ? buffer_tag(io->buf, at) : 0;
	}
}

static void finish(struct blkfast_request *io, int error)
{
	(error ? io->volume->counters->failed : io->volume->counters->ios)[io->op]++;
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
	blkfast_post(io->source, &io->msg);
}

int blkfast_request_check(const struct blkfast_request *io)
{
	if (blkfast_source_stopping(io->source))
		return -ECANCELED;
	return io->op != BLKFAST_FLUSH && io->offset + io->len > io->volume->size ? -ERANGE : 0;
}

static void hand_back(struct blkfast_request *io, int error)
{
	struct command *command = command_of(io);

	assert(drop(&submitted, io));
	command->at_blkfast--;
	note_completion(io, error);
	io->done = is_extra(io) ? command->extra_done : command->io_done;
	completing = true;
	io->done(io, error);
	completing = false;
}

static void start(struct blkfast_request *io)
{
	int error = blkfast_request_check(io);

	if (error)
		blkfast_request_end(io, error);
	else
		blkfast_start(io);
}

void blkfast_submit(struct blkfast_request *io)
{
	const struct blkfast_volume *vol = io->volume;
	/* A command's later steps were checked with its first. blkfast refuses what is cut off. */
	u64 size = completing ? first_size(vol) : vol->size;
	struct command *command = command_of(io);

	blkfast_assert_on_poller(io->source);
	assert(vol->backend && (!command->at_blkfast || io->op == BLKFAST_DISCARD));
	assert(!vol->read_only || !blkfast_ops[io->op].modifies);
	assert(io->offset <= size && io->len <= size - io->offset);
	assert(IS_ALIGNED(io->offset | io->len, BIT(vol->block_shift)));
	assert(io->len || io->op == BLKFAST_FLUSH);
	assert(!blkfast_ops[io->op].has_data || io->len <= blkfast_buf_size(io->buf));
	check_submission(io, !completing);
	command->at_blkfast++;
	*(is_extra(io) ? &command->extra_done : &command->io_done) = io->done;
	io->done = hand_back;
	vol->counters->started[io->op]++;
	add(&submitted, io);
	if (paused)
		add(&held, io);
	else
		start(io);
}

void blkfast_submit_compare(struct blkfast_request *io)
{
	blkfast_submit(io);
}

bool blkfast_cancel_step(struct blkfast_request *io)
{
	blkfast_assert_on_poller(io->source);
	if (!drop(&held, io))
		return false;
	blkfast_request_end(io, -ECANCELED);
	return true;
}

/* Requests wait meanwhile, as they do for a QoS group or a pause. */
void disks_pause(bool pause)
{
	paused = pause;
	be_poller(true);
	while (!paused && held.count)
		start(held.at[--held.count]);
	be_poller(false);
}

static void reach_disk(struct blkfast_request *io)
{
	check_at_disk(io);
	add(&at_disk, io);
}

const struct blkfast_backend fuzz_backend = { .submit = reach_disk };

/* Returns whether a request was at a disk. */
bool backend_complete(unsigned int index, int error)
{
	struct blkfast_request *io;

	if (!at_disk.count)
		return false;
	io = at_disk.at[index % at_disk.count];
	drop(&at_disk, io);
	check_at_disk(io);
	if (!error)
		move_data(io);
	be_poller(true);
	finish(io, error);
	be_poller(false);
	return true;
}

void disks_mark_preempted(const struct blkfast_initiator *initiator)
{
	for (unsigned int i = 0; i < submitted.count; i++) {
		struct command *command = command_of(submitted.at[i]);

		if (command->req.cmd.common.nsid == SHARED_NSID &&
		    blkfast_initiator_equal(&command->req.queue->ctrl->initiator, initiator))
			command->preempted = true;
	}
}

bool disks_have_preempted_write(void)
{
	for (unsigned int i = 0; i < submitted.count; i++) {
		struct blkfast_request *io = submitted.at[i];

		if (command_of(io)->preempted &&
		    (blkfast_ops[io->op].modifies || io->flags & BLKFAST_COMPARE))
			return true;
	}
	return false;
}
