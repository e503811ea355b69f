/* SPDX-License-Identifier: GPL-2.0 */
/* Volumes: block devices, files and null disks behind one asynchronous interface. */
#ifndef _BLKFAST_VOLUME_H
#define _BLKFAST_VOLUME_H

#include <blkfast/buffer.h>
#include <blkfast/ops.h>
#include <blkfast/reservation.h>
#include <blkfast/source.h>
#include <linux/blk_types.h>
#include <linux/fs.h>
#include <linux/percpu-refcount.h>
#include <linux/range.h>
#include <linux/refcount.h>
#include <linux/workqueue.h>

#define BLKFAST_FUA	BIT(0)	/* write, zero: durable before it completes */
#define BLKFAST_UNMAP	BIT(1)	/* zero: may release the space */
#define BLKFAST_COMPARE	BIT(2)	/* write: set by blkfast_compare_and_write() */
#define BLKFAST_UNCACHED BIT(3)	/* read: go past the page cache, if the backend can */
#define BLKFAST_IMPLIED	BIT(4)	/* flush: for another command; the next gets its error too */
#define BLKFAST_LIST	BIT(7)	/* discard: set while blkfast_discard_list() has the request */

#define BLKFAST_MAX_PLUG_HINT	32
#define BLKFAST_MAX_VECS	256
#define BLKFAST_MIN_FRAGMENT	SZ_1K
#define BLKFAST_BACKEND_NAME_SIZE	48

struct blkfast_compound_ops;
struct blkfast_counters;
struct blkfast_export_ops;
struct blkfast_request;

/* Private to blkfast: why a volume's requests take the slow path. */
enum {
	BLKFAST_SLOW_HOLDING,		/* it is offline or paused */
	BLKFAST_SLOW_SETTINGS,		/* it is a slice, or in a QoS group */
	BLKFAST_SLOW_LOCKS,		/* its writes take range locks */
	BLKFAST_SLOW_DENIED,		/* a reservation forbids its initiator something */
};

/* Private to blkfast: one of a request's bios. */
struct blkfast_bio {
	struct blkfast_request *req;
	struct hlist_node node;		/* on the poller's list of polled or of spare bios */
	struct blkfast_msg msg;
	struct bio bio;
};

/**
 * struct blkfast_request - a request to a volume, embedded in a front end's command
 * @source: the source that it came from
 * @volume: the volume
 * @buf: the memory of a read or write, or NULL if that is in @vecs
 * @vecs: exactly @len bytes, for which blkfast_vecs_fit() holds, or a write's fragments as
 *	blkfast_fragment_align() describes them
 * @nr_vecs: the number of @vecs
 * @op: the operation
 * @flags: %BLKFAST_FUA, %BLKFAST_UNMAP, %BLKFAST_UNCACHED and %BLKFAST_IMPLIED
 * @offset: in bytes, aligned to the volume's block size
 * @len: in bytes, aligned to the block size. A read or write has up to %BLKFAST_BUF_MAX.
 * @done: called on the source's poller, and never from inside blkfast_submit()
 */
struct blkfast_request {
	struct blkfast_source *source;
	struct blkfast_volume *volume;
	struct blkfast_buf *buf;
	struct bio_vec *vecs;
	u16 nr_vecs;
	enum blkfast_op op;
	u8 flags;
	u64 offset;
	u64 len;
	void (*done)(struct blkfast_request *req, int error);

	/* private: */
	int error;
	u16 nr_bios;
	bool would_block;
	bool try_cache;			/* a buffered read has not looked there yet */
	u64 position;			/* in the backend */
	u64 started;
	struct blkfast_msg msg;
	union {
		struct blkfast_bio first;
		struct {
			struct kiocb iocb;
			atomic_t iocb_users;
		};
		struct {		/* while it is throttled or held */
			struct list_head flow_node;
			struct list_head source_node;
		};
	};
	struct work_struct work;
	union {
		struct {
			const struct blkfast_compound_ops *ops;
			void (*done)(struct blkfast_request *req, int error);
			struct list_head extras;	/* requests for further ranges */
			u16 nr_ranges;
			u16 next_range;
			s16 error;		/* the first */
			bool busy;		/* this request has a range itself */
		} compound;
		struct {
			const struct blkfast_buf *expected;
			struct blkfast_buf *scratch;
			size_t mismatch;
		} compare;
		struct {		/* in the backend */
			u64 start;
			u64 len;
		} hole;
	};
	struct {
		struct list_head node;
		struct list_head writes;	/* that wait for this compare */
		u64 start;			/* in the store */
		unsigned int nr_blockers;	/* the requests that this compare waits for */
		void (*done)(struct blkfast_request *req, int error);
	} lock;
};

/**
 * struct blkfast_volume_config - the attributes that all exports have
 * @path: device_path
 * @qos: the name of a QoS group, or NULL
 * @expected: the backend that @path must lead to, or NULL
 * @resv_dir: the directory for its disk's reservations, or NULL for the default
 * @resv_id: their name in that directory, or NULL for the default
 * @block_size: 0 for the backend's
 * @buffered: use the page cache
 * @shared: do not claim a block device
 * @read_only: open the disk for reading only
 * @reservations: its initiators may change the disk's reservations
 * @charge_cgroup: charge each request to the cgroups of its source's process
 */
struct blkfast_volume_config {
	char *path;
	char *qos;
	char *expected;
	char *resv_dir;
	char *resv_id;
	u32 block_size;
	bool buffered;
	bool shared;
	bool read_only;
	bool reservations;
	bool charge_cgroup;
};

/**
 * struct blkfast_volume_label - who serves a volume, for statistics
 * @frontend: the front end's name
 * @target: the subsystem or endpoint
 * @unit: the NSID or LUN
 */
struct blkfast_volume_label {
	const char *frontend;
	const char *target;
	u32 unit;
};

/**
 * struct blkfast_counters - a volume's statistics
 * @started: requests that were submitted, by operation
 * @ios: requests that succeeded, by operation
 * @bytes: the lengths of those requests
 * @failed: requests that ended in any other way, by operation
 * @errors: those that were neither cancelled nor refused because of a reservation
 * @media_errors: those among them for which the disk could not store or return the data
 * @locking: requests that have a range lock or are waiting for one now
 * @throttled: requests that waited for a QoS group
 * @throttled_ns: the time that they waited
 * @latency_sum: the total latency in nanoseconds, while histograms are on
 * @latency: a histogram with buckets that double in width
 */
struct blkfast_counters {
	u64 started[BLKFAST_NR_OPS];
	u64 ios[BLKFAST_NR_OPS];
	u64 bytes[BLKFAST_NR_OPS];
	u64 failed[BLKFAST_NR_OPS];
	u64 errors;
	u64 media_errors;
	u64 locking;
	u64 throttled;
	u64 throttled_ns;
	u64 latency_sum;
	u64 latency[BLKFAST_LATENCY_BUCKETS];
};

/**
 * struct blkfast_volume - an export as hosts see it
 * @ref: keeps the disk open. A request holds it from its lookup until it is done.
 * @size: in bytes
 * @read_only: whether the disk refuses writes
 * @block_shift: log2 of the block size
 * @mode: how requests reach the disk
 * @physical_block_size: in bytes
 * @min_io_size: the smallest write without a penalty, such as a RAID chunk, in bytes
 * @optimal_io_size: in bytes, or 0 if it is unknown
 * @discard_granularity: in bytes, or 0 if discards do nothing
 * @discard_zeroes: what a discard releases reads as zeroes afterwards
 * @non_rotational: the disk is known to have no seek time
 * @reservations: its initiators may change the disk's reservations
 * @denied: with @initiator, the BLKFAST_DENY_* flags of that initiator
 * @label: filled in by the front end
 * @initiator: set by the front end if the volume has only one. blkfast then refuses the requests
 *	that a reservation forbids, with -EBADE.
 *
 * A volume is embedded in the front end's namespace or disk, and lasts from when it is published
 * until it has drained. Of its geometry, only the block size is fixed during that time.
 */
struct blkfast_volume {
	struct percpu_ref ref;

	u64 size;
	bool read_only;
	u8 block_shift;
	enum blkfast_volume_mode mode;
	u32 physical_block_size;
	u32 min_io_size;
	u32 optimal_io_size;
	u32 discard_granularity;
	bool discard_zeroes;
	bool non_rotational;
	bool reservations;
	u8 denied;

	/* private: */
	/* What pollers read. export/pause.c has the rules for changing it. */
	enum blkfast_volume_state state;
	unsigned long slow_path;	/* BLKFAST_SLOW_* bits, which change atomically */
	bool may_compare;		/* all writes to its bytes take range locks */
	bool needs_buffers;		/* it cannot use pages that are not ours */
	bool mode_follows_table;	/* a dm device, which can become one that blocks */
	u8 fragment_align;
	u32 vec_offset_mask;		/* bits that must be clear in a vector's offset */
	u32 vec_len_mask;		/* and in its length */
	const struct blkfast_backend *backend;		/* NULL until it has a disk */
	struct blkfast_counters __percpu *counters;	/* indexed by poller, not by running CPU */
	struct block_device *bdev;
	struct file *file;
	struct workqueue_struct *wq;
	struct workqueue_struct *backlog_wq;	/* per CPU, and not filled by slow zeroing */
	u64 slice_start;
	u64 slice_size;			/* 0: the whole backend */
	struct blkfast_qos *qos;
	struct blkfast_flows __percpu *flows;		/* indexed by poller */
	struct blkfast_store *store;
	struct range extent;		/* its bytes of the store */
	struct blkfast_locks *locks;	/* the store's */

	atomic_t nr_workers ____cacheline_aligned_in_smp;	/* that backlogs have allocated */
	struct list_head store_node;
	bool wants_locks;		/* it has had a compare */
	struct delayed_work locking_work;
	struct blkfast_resv *resv;	/* NULL until it has a disk */
	struct blkfast_resv_file *resv_file;
	struct list_head resv_node;

	bool closing;			/* it is leaving its store */
	bool opened_read_only;
	bool claim_pending;		/* an empty device: its size is 0 until it is claimed */
	bool buffered;
	bool charge_cgroup;
	bool stable_pages;		/* the backend checks data while it moves */
	u32 default_block_size;		/* what it would get if it were opened anew */
	u64 null_size;
	u64 flushed_changes;		/* the requests that blkfast_volume_flush() has covered */
	int flush_error;		/* for the host's next flush to report */
	u32 id;				/* 0 until it is registered */
	char *path;
	char backend_name[BLKFAST_BACKEND_NAME_SIZE];
	const struct blkfast_export_ops *ops;
	refcount_t refs;		/* keeps this structure, but not the disk */
	struct list_head drain_node;
	u32 export_key, target_key;	/* what waits for its drain know it by */
	struct work_struct close_work;
	struct {			/* writing out the page cache, for a switch to direct I/O */
		struct work_struct work;
		struct file *file;
		bool running;
		int error;
	} writeback;

	/* public: */
	struct blkfast_volume_label label;
	const struct blkfast_initiator *initiator;
};

/**
 * blkfast_volume_put() - drop a reference to a volume's memory
 * @vol: the volume
 *
 * Context: Never sleeps.
 */
void blkfast_volume_put(struct blkfast_volume *vol);

/**
 * blkfast_volume_revalidate() - adopt the disk's present size and write protection
 * @vol: a published volume
 *
 * Context: May sleep.
 * Return: true if either has changed.
 */
bool blkfast_volume_revalidate(struct blkfast_volume *vol);

/**
 * blkfast_volume_sum_counters() - add up a volume's counters from all pollers
 * @vol: the volume
 * @sum: the counters are added to this
 */
void blkfast_volume_sum_counters(const struct blkfast_volume *vol, struct blkfast_counters *sum);

/**
 * blkfast_volume_needs_flush() - find out whether blkfast_volume_flush() has anything to do
 * @vol: the volume, on which the caller has a reference
 *
 * Context: May sleep, but not for the disk.
 * Return: true if it has a cache, and has been written since that was last called.
 */
bool blkfast_volume_needs_flush(struct blkfast_volume *vol);

/**
 * blkfast_volume_flush() - make a volume's completed writes visible to other machines
 * @vol: a volume that needed it, on which the caller has a reference
 *
 * A failure is logged. The next %BLKFAST_FLUSH request still reports the writes that were lost.
 *
 * Context: Waits for the disk.
 */
void blkfast_volume_flush(struct blkfast_volume *vol);

/**
 * blkfast_volume_may_be_stale() - find out whether blkfast_volume_drop_cache() has anything to do
 * @vol: the volume, on which the caller has a reference
 *
 * Context: May sleep, but not for the disk.
 * Return: true if it uses the page cache, and its host could have written it from elsewhere.
 */
bool blkfast_volume_may_be_stale(struct blkfast_volume *vol);

/**
 * blkfast_volume_drop_cache() - make other machines' writes visible to a volume
 * @vol: a volume that may be stale, on which the caller has a reference
 *
 * Context: Waits for the disk.
 */
void blkfast_volume_drop_cache(struct blkfast_volume *vol);

/**
 * blkfast_plug_hint() - announce reads and writes that are about to go to one volume
 * @count: how many, up to %BLKFAST_MAX_PLUG_HINT
 *
 * The block layer then allocates their tags in one step, and frees any that are left over at the
 * end of the pass.
 *
 * Context: ->receive.
 */
void blkfast_plug_hint(unsigned int count);

/**
 * blkfast_submit() - start a request
 * @req: the request. The caller holds the volume's reference until it is done.
 *
 * The request ends with -ERANGE if it is outside the volume when its turn comes. It waits while the
 * volume is paused or offline, and ends with -ESHUTDOWN if the volume is removed without having had
 * a disk.
 *
 * Context: The source's poller.
 */
void blkfast_submit(struct blkfast_request *req);

/**
 * blkfast_compare_and_write() - write a range only if it holds the expected data
 * @req: a write from a buffer, filled in as for blkfast_submit()
 * @expected: the data to compare with
 * @scratch: a buffer for the range's present data
 *
 * No other write to those bytes, through any volume, comes between the comparison and the write.
 * The request ends with -EBADMSG if the data differs; see blkfast_first_mismatch(). After another
 * error, its ->op is %BLKFAST_READ if it was the read that failed.
 *
 * Context: The source's poller.
 */
void blkfast_compare_and_write(struct blkfast_request *req, const struct blkfast_buf *expected,
			       struct blkfast_buf *scratch);

/**
 * blkfast_cancel() - cancel a request that waits for its volume or its QoS group
 * @req: a request that has been submitted and is not done
 *
 * Of a list of discards, all the ranges that wait are cancelled.
 *
 * Context: The source's poller.
 * Return: true if all of it waited. It then ends with -ECANCELED, in this pass or in the next.
 */
bool blkfast_cancel(struct blkfast_request *req);

/**
 * blkfast_first_mismatch() - find out where a compare and write found other data
 * @req: a request that has ended with -EBADMSG
 *
 * Return: the offset of the first byte that differs.
 */
static inline size_t blkfast_first_mismatch(const struct blkfast_request *req)
{
	return req->compare.mismatch;
}

/**
 * blkfast_found_hole() - the result of a %BLKFAST_FIND_HOLE
 * @req: a request that has succeeded
 * @len: is set to the hole's length, which is 0 if there is none or the backend cannot tell
 *
 * A hole lies within the request's range and reads as zeroes. It need not be aligned to blocks.
 *
 * Return: the offset at which the hole starts. All before it may have data.
 */
static inline u64 blkfast_found_hole(const struct blkfast_request *req, u64 *len)
{
	*len = req->hole.len;
	return req->offset + req->hole.start - req->position;
}

/**
 * blkfast_volume_get() - keep a volume's memory, but not its disk, until blkfast_volume_put()
 * @vol: the volume
 */
static inline void blkfast_volume_get(struct blkfast_volume *vol)
{
	refcount_inc(&vol->refs);
}

/**
 * blkfast_volume_has_disk() - find out whether a volume has opened its disk
 * @vol: the volume
 *
 * Context: Needs the export's lock.
 * Return: true from a moment before the volume stops being offline.
 */
static inline bool blkfast_volume_has_disk(const struct blkfast_volume *vol)
{
	return vol->backend;
}

/**
 * blkfast_volume_offline() - find out whether a volume is still waiting for its disk
 * @vol: the volume
 *
 * Return: true until it serves requests or drains. A volume never becomes offline again.
 */
static inline bool blkfast_volume_offline(const struct blkfast_volume *vol)
{
	/* Pairs with blkfast_resume(). */
	return smp_load_acquire(&vol->state) == BLKFAST_VOLUME_OFFLINE;
}

/**
 * blkfast_volume_serving() - find out whether a volume sends requests to its disk now
 * @vol: the volume
 *
 * Return: false while it is offline, paused or draining.
 */
static inline bool blkfast_volume_serving(const struct blkfast_volume *vol)
{
	/* Pairs with blkfast_resume(). */
	return smp_load_acquire(&vol->state) == BLKFAST_VOLUME_SERVING;
}

/**
 * blkfast_volume_blocks() - a volume's present size
 * @vol: the volume
 *
 * Return: blocks.
 */
static inline u64 blkfast_volume_blocks(const struct blkfast_volume *vol)
{
	return READ_ONCE(vol->size) >> vol->block_shift;
}

/**
 * blkfast_vecs_fit() - find out whether a read or write can use a guest's pages directly
 * @vol: the volume
 * @vecs: the pages. Their owner may change them during the request, or name one twice.
 * @nr: the number of @vecs
 *
 * Return: false if the request must go through a buffer.
 */
static inline bool blkfast_vecs_fit(const struct blkfast_volume *vol, const struct bio_vec *vecs,
				    unsigned int nr)
{
	u32 offsets = 0, lens = 0;

	if (unlikely(READ_ONCE(vol->needs_buffers) || nr > BLKFAST_MAX_VECS))
		return false;
	for (unsigned int i = 0; i < nr; i++) {
		offsets |= vecs[i].bv_offset;
		lens |= vecs[i].bv_len;
	}
	return !(offsets & READ_ONCE(vol->vec_offset_mask)) &&
	       !(lens & READ_ONCE(vol->vec_len_mask));
}

/**
 * blkfast_fragment_align() - find out whether a write can use the fragments of packets directly
 * @vol: the volume
 *
 * Such a write has any number of vectors, which need not hold whole blocks and whose data does not
 * change. Of any two neighbours, at least one has %BLKFAST_MIN_FRAGMENT bytes, unless both are
 * parts of a buffer.
 *
 * Context: A poller. The result holds for the requests that it submits in this pass.
 * Return: the alignment that the vectors' offsets and lengths need, or 0 if a buffer must be used.
 */
static inline u8 blkfast_fragment_align(const struct blkfast_volume *vol)
{
	return READ_ONCE(vol->needs_buffers) ? 0 : READ_ONCE(vol->fragment_align);
}

/**
 * blkfast_volume_is_null() - find out whether a volume is a null disk
 * @vol: the volume
 *
 * Return: true if its reads need no buffer, because blkfast_zeroes will do.
 */
static inline bool blkfast_volume_is_null(const struct blkfast_volume *vol)
{
	return READ_ONCE(vol->mode) == BLKFAST_MODE_NULL;
}

#endif
