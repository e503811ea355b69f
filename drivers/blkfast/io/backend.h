/* SPDX-License-Identifier: GPL-2.0 */
/* Between volumes and their backends. */
#ifndef _BLKFAST_BACKEND_H
#define _BLKFAST_BACKEND_H

#include <blkfast/volume.h>
#include <linux/jump_label.h>

#include "../base/poller.h"

/* What a backend can do with an open disk. */
struct blkfast_properties {
	enum blkfast_volume_mode mode;
	bool mode_follows_table;
	u32 block_size;			/* the default */
	u32 min_block_size;
	u32 physical_block_size;
	u32 min_io_size;
	u32 optimal_io_size;
	u32 discard_granularity;
	bool discard_zeroes;
	bool non_rotational;		/* false if that is not known */
	u32 vec_offset_mask;
	u32 vec_len_mask;
	u8 fragment_align;		/* see blkfast_fragment_align() */
	bool stable_pages;
};

/**
 * struct blkfast_backend - a kind of storage
 * @probe: fill in the zeroed properties of an open disk; may block
 * @submit: start a request, on its poller
 * @start_rw: start a read or write that was passed to blkfast_defer_rw(); may block. It may return
 *	false once, to be called again when the bios that it has submitted have been unplugged.
 * @execute: carry out a request that was passed to blkfast_defer(); returns an errno
 */
struct blkfast_backend {
	void (*probe)(struct file *file, struct blkfast_properties *props);
	void (*submit)(struct blkfast_request *req);
	bool (*start_rw)(struct blkfast_request *req);
	int (*execute)(struct blkfast_request *req);
};

extern const struct blkfast_backend blkfast_bdev_backend;
extern const struct blkfast_backend blkfast_file_backend;
extern const struct blkfast_backend blkfast_null_backend;

/* request.c */
DECLARE_STATIC_KEY_FALSE(blkfast_histograms);
void blkfast_request_iter(const struct blkfast_request *req, struct iov_iter *iter);
void blkfast_submit_slow(struct blkfast_request *req);
void blkfast_submit_compare(struct blkfast_request *req);
int blkfast_request_check(const struct blkfast_request *req);
void blkfast_request_finish(struct blkfast_request *req);
void blkfast_request_end(struct blkfast_request *req, int error);
void blkfast_defer(struct blkfast_request *req);
bool blkfast_start_rw(struct blkfast_request *req);

/* bdev.c */
bool blkfast_bdev_poll(struct blkfast_poller *poller);
void blkfast_bdev_free_spares(struct blkfast_poller *poller);
void blkfast_bdev_move_polled(const struct blkfast_source *src, struct hlist_head *from,
			      struct hlist_head *to);

/* The size of a regular file or a block device. It never sleeps. */
static inline u64 blkfast_file_size(struct file *file)
{
	return i_size_read(file->f_mapping->host);
}

/* Give a BLKFAST_FIND_HOLE the result that all of its range may have data. */
static inline void blkfast_set_no_hole(struct blkfast_request *req)
{
	req->hole.start = req->position + req->len;
	req->hole.len = 0;
}

/* On the request's poller. */
static inline struct blkfast_counters *blkfast_counters_of(const struct blkfast_request *req)
{
	return per_cpu_ptr(req->volume->counters, req->source->poller->cpu);
}

/*
 * A request may start on one poller and end on another, so only the sum over all pollers means
 * anything. It is exact if blkfast_call_pollers() adds it up, and may otherwise be off either way.
 */
static inline s64 blkfast_op_in_flight(const struct blkfast_counters *counters, enum blkfast_op op)
{
	return counters->started[op] - counters->ios[op] - counters->failed[op];
}

static inline s64 blkfast_in_flight(const struct blkfast_counters *counters)
{
	s64 in_flight = 0;

	for (int op = 0; op < BLKFAST_NR_OPS; op++)
		in_flight += blkfast_op_in_flight(counters, op);
	return in_flight;
}

static inline bool blkfast_histograms_on(void)
{
	return static_branch_unlikely(&blkfast_histograms);
}

#endif
