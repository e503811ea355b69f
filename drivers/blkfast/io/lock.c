// SPDX-License-Identifier: GPL-2.0
/*
 * Compare and write, and the range locks that make it atomic.
 *
 * Writes share the lock on their bytes, and a compare has it alone. A request takes its lock after
 * it has passed any pause and its QoS group, so a holder waits for nothing but the disk. Writes
 * take no locks until a volume with the same bytes has had a compare; see export/locking.c.
 *
 * A compare counts the requests that it must wait for. A write waits on one compare's list, and
 * goes ahead of the compares that are still waiting when that one ends. So neither kind starves.
 */
#include <linux/export.h>

#include "lock.h"

/* Each lock and unlock searches the compares, so only this many are listed at a time. */
#define MAX_EXCLUSIVE	256

void blkfast_locks_init(struct blkfast_locks *locks)
{
	spin_lock_init(&locks->lock);
	INIT_LIST_HEAD(&locks->shared);
	INIT_LIST_HEAD(&locks->exclusive);
	INIT_LIST_HEAD(&locks->excess);
}

static bool overlap(const struct blkfast_request *a, const struct blkfast_request *b)
{
	return a->lock.start < b->lock.start + b->len && b->lock.start < a->lock.start + a->len;
}

static void grant(struct blkfast_request *req)
{
	blkfast_source_post(req->source, &req->msg);
}

/* Returns whether the write has its lock. With @overtake, only granted compares hold it back. */
static bool lock_shared(struct blkfast_locks *locks, struct blkfast_request *req, bool overtake)
{
	struct blkfast_request *other;

	list_for_each_entry(other, &locks->exclusive, lock.node) {
		if (overlap(req, other) && !(overtake && other->lock.nr_blockers)) {
			list_add_tail(&req->lock.node, &other->lock.writes);
			return false;
		}
	}
	list_for_each_entry(other, &locks->exclusive, lock.node)
		other->lock.nr_blockers += overlap(req, other);
	list_add_tail(&req->lock.node, &locks->shared);
	return true;
}

/* Returns whether the compare has its lock. */
static bool lock_exclusive(struct blkfast_locks *locks, struct blkfast_request *req)
{
	struct blkfast_request *other;

	if (locks->nr_exclusive == MAX_EXCLUSIVE) {
		list_add_tail(&req->lock.node, &locks->excess);
		return false;
	}
	INIT_LIST_HEAD(&req->lock.writes);
	req->lock.nr_blockers = 0;
	list_for_each_entry(other, &locks->shared, lock.node)
		req->lock.nr_blockers += overlap(req, other);
	list_for_each_entry(other, &locks->exclusive, lock.node)
		req->lock.nr_blockers += overlap(req, other);
	list_add_tail(&req->lock.node, &locks->exclusive);
	locks->nr_exclusive++;
	return !req->lock.nr_blockers;
}

static void unlock(struct blkfast_locks *locks, struct blkfast_request *req)
{
	bool exclusive = req->flags & BLKFAST_COMPARE;
	struct blkfast_request *other, *next;

	guard(spinlock)(&locks->lock);
	list_del(&req->lock.node);
	if (exclusive) {
		locks->nr_exclusive--;
		list_for_each_entry_safe(other, next, &req->lock.writes, lock.node)
			if (lock_shared(locks, other, true))
				grant(other);
	}
	/* No compare that overlaps a holder can have its lock, so each of them has counted it. */
	list_for_each_entry(other, &locks->exclusive, lock.node)
		if (overlap(req, other) && !--other->lock.nr_blockers)
			grant(other);
	other = list_first_entry_or_null(&locks->excess, typeof(*other), lock.node);
	if (exclusive && other) {
		list_del(&other->lock.node);
		if (lock_exclusive(locks, other))
			grant(other);
	}
}

static void locked_done(struct blkfast_request *req, int error)
{
	unlock(req->volume->locks, req);
	blkfast_counters_of(req)->locking--;
	req->done = req->lock.done;
	req->done(req, error);
}

static void start_step(struct blkfast_request *req, enum blkfast_op op,
		       void (*done)(struct blkfast_request *req, int error))
{
	int error = blkfast_request_check(req);

	req->op = op;
	req->done = done;
	req->would_block = false;
	if (error)
		blkfast_request_end(req, error);
	else
		req->volume->backend->submit(req);
}

/* File systems report a bad checksum with the errno that stands for a mismatch here. */
static int disk_error(int error)
{
	return error == -EBADMSG ? -EIO : error;
}

static void compare_written(struct blkfast_request *req, int error)
{
	locked_done(req, disk_error(error));
}

static void compare_read(struct blkfast_request *req, int error)
{
	swap(req->buf, req->compare.scratch);
	error = disk_error(error);
	if (!error) {
		req->op = BLKFAST_WRITE;
		req->compare.mismatch = blkfast_buf_mismatch(req->compare.expected,
							     req->compare.scratch, req->len);
		error = req->compare.mismatch < req->len ? -EBADMSG : 0;
	}
	if (error) {
		blkfast_counters_of(req)->failed[BLKFAST_WRITE]++;
		locked_done(req, error);
	} else {
		start_step(req, BLKFAST_WRITE, compare_written);
	}
}

static void start_locked(struct blkfast_request *req)
{
	if (req->flags & BLKFAST_COMPARE) {
		swap(req->buf, req->compare.scratch);
		blkfast_counters_of(req)->started[BLKFAST_READ]++;
		start_step(req, BLKFAST_READ, compare_read);
	} else {
		start_step(req, req->op, locked_done);
	}
}

static void granted(struct blkfast_msg *msg)
{
	start_locked(container_of(msg, struct blkfast_request, msg));
}

/* For a request that modifies its range. */
void blkfast_lock_and_start(struct blkfast_request *req)
{
	struct blkfast_locks *locks = req->volume->locks;
	bool locked;

	blkfast_counters_of(req)->locking++;
	req->lock.start = req->volume->extent.start + req->offset;
	req->lock.done = req->done;
	req->msg.fn = granted;
	scoped_guard(spinlock, &locks->lock)
		locked = req->flags & BLKFAST_COMPARE ? lock_exclusive(locks, req) :
							lock_shared(locks, req, false);
	if (locked)
		start_locked(req);
}

void blkfast_compare_and_write(struct blkfast_request *req, const struct blkfast_buf *expected,
			       struct blkfast_buf *scratch)
{
	req->op = BLKFAST_WRITE;
	req->flags |= BLKFAST_COMPARE;
	req->compare.expected = expected;
	req->compare.scratch = scratch;
	blkfast_submit_compare(req);
}
EXPORT_SYMBOL_GPL(blkfast_compare_and_write);
