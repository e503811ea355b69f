/* SPDX-License-Identifier: GPL-2.0 */
/* Volumes: block devices, files and null disks behind one asynchronous interface. */
#ifndef _BLKFAST_VOLUME_H
#define _BLKFAST_VOLUME_H

#include <blkfast/buffer.h>
#include <blkfast/source.h>
#include <linux/blk_types.h>
#include <linux/fs.h>
#include <linux/workqueue.h>

enum blkfast_op {
	BLKFAST_READ,
	BLKFAST_WRITE,
	BLKFAST_FLUSH,
	BLKFAST_DISCARD,	/* a hint: the range may keep its data */
	BLKFAST_ZERO,
	BLKFAST_NR_OPS
};

#define BLKFAST_FUA	BIT(0)	/* write, zero: durable before it is done */
#define BLKFAST_UNMAP	BIT(1)	/* zero: may release the space */

#define BLKFAST_MAX_EXPECTED	32
#define BLKFAST_MAX_VECS	256

struct blkfast_counters;
struct blkfast_request;

/* Private to blkfast: one of a request's bios. */
struct blkfast_bio {
	struct blkfast_request *req;
	struct hlist_node node;		/* on the poller's list of polled or of spare bios */
	struct blkfast_msg msg;
	struct bio bio;
};

/* Embedded in the front end's command, which fills in the first group. */
struct blkfast_request {
	struct blkfast_source *source;
	struct blkfast_volume *volume;
	struct blkfast_buf *buf;	/* for a read or write; or NULL, and these two: */
	struct bio_vec *vecs;		/* exactly @len bytes, for which blkfast_vecs_fit() */
	u16 nr_vecs;
	u8 op;
	u8 flags;
	u64 offset;			/* bytes, aligned to the volume's block size */
	u64 len;			/* likewise; a read or write has up to BLKFAST_BUF_MAX */
	/* Called on the source's poller, never from inside blkfast_submit(). */
	void (*done)(struct blkfast_request *req, int error);

	int error;
	u16 nr_bios;
	bool would_block;
	u64 position;			/* in the backend */
	u64 started;
	struct blkfast_counters *counters;
	struct blkfast_msg msg;
	union {
		struct blkfast_bio first;
		struct {
			struct kiocb iocb;
			atomic_t iocb_users;
		};
		struct {		/* while it is throttled */
			struct list_head flow_node;
			struct list_head source_node;
		};
	};
	struct work_struct work;
};

/* The attributes that a namespace, a LUN and a blk device have in common. */
struct blkfast_volume_config {
	char *path;
	char *qos;
	u32 block_size;		/* 0: the backend's */
	bool buffered;
	bool read_only;
};

/* Who serves the volume, for statistics. */
struct blkfast_volume_label {
	const char *frontend;
	const char *target;
	u32 unit;
};

struct blkfast_counters {
	u64 started;
	u64 ios[BLKFAST_NR_OPS];	/* these two count successes */
	u64 bytes[BLKFAST_NR_OPS];
	u64 errors;
	u64 dropped;
	u64 throttled;
	u64 throttled_ns;
	u64 latency_sum;
	u64 latency[BLKFAST_LATENCY_BUCKETS];
};

struct blkfast_volume {
	/* For front ends to read. Revalidation changes the first two. */
	u64 size;
	bool read_only;
	u8 block_shift;
	enum blkfast_volume_mode mode;
	u32 physical_block_size;
	u32 optimal_io_size;		/* 0: unknown */
	u32 discard_granularity;	/* 0: discards do nothing */

	const struct blkfast_backend *backend;
	bool opened_read_only;
	bool closing;
	bool restricted;		/* it is a slice, or in a QoS group */
	bool stable_pages;		/* the backend checks data while it moves */
	u32 vec_offset_mask;		/* bits that must be clear in a vector's offset */
	u32 vec_len_mask;		/* and in its length */
	u64 slice_start;
	u64 slice_size;			/* 0: the whole backend */
	u64 null_size;
	struct blkfast_qos *qos;
	struct blkfast_flows __percpu *flows;		/* indexed by poller, as the next is */
	struct blkfast_counters __percpu *counters;	/* indexed by poller, not by running CPU */
	struct file *file;
	struct block_device *bdev;
	struct workqueue_struct *wq;
	u32 id;
	char *path;
	struct blkfast_volume_label label;

	/* Reads and writes that wait for the worker. */
	struct llist_head backlog ____cacheline_aligned_in_smp;
	atomic_t nr_retries;		/* those that the poller tried first */
	struct workqueue_struct *backlog_wq;	/* apart, so that slow zeroing cannot fill it */
	struct work_struct backlog_work;
};

struct blkfast_volume *blkfast_volume_open(const struct blkfast_volume_config *config,
					   const struct blkfast_volume_label *label,
					   const char **why);
void blkfast_volume_close(struct blkfast_volume *vol);
bool blkfast_volume_revalidate(struct blkfast_volume *vol);
void blkfast_volume_count(const struct blkfast_volume *vol, struct blkfast_counters *sum);
void blkfast_expect(unsigned int count);
void blkfast_submit(struct blkfast_request *req);

/*
 * The volume is out of service, and its backend may soon be another tenant's. So what it still
 * has waiting for a QoS group starts within 0.1 s, and the group pays afterwards.
 */
static inline void blkfast_volume_retire(struct blkfast_volume *vol)
{
	WRITE_ONCE(vol->closing, true);
}

static inline u64 blkfast_volume_blocks(const struct blkfast_volume *vol)
{
	return READ_ONCE(vol->size) >> vol->block_shift;
}

/*
 * Whether a read or write can use pages that are not ours as they are. If not, go through a
 * buffer. Their owner may change them meanwhile, or name one twice.
 */
static inline bool blkfast_vecs_fit(const struct blkfast_volume *vol, const struct bio_vec *vecs,
				    unsigned int nr)
{
	u32 offsets = 0, lens = 0;

	if (unlikely(vol->stable_pages || nr > BLKFAST_MAX_VECS))
		return false;
	for (unsigned int i = 0; i < nr; i++) {
		offsets |= vecs[i].bv_offset;
		lens |= vecs[i].bv_len;
	}
	return !(offsets & vol->vec_offset_mask) && !(lens & vol->vec_len_mask);
}

/* Such a volume's reads need no buffer: blkfast_zeroes will do. */
static inline bool blkfast_volume_is_null(const struct blkfast_volume *vol)
{
	return READ_ONCE(vol->mode) == BLKFAST_MODE_NULL;
}

#endif
