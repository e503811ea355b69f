// SPDX-License-Identifier: GPL-2.0
/*
 * Volumes on block devices.
 *
 * A poller submits reads and writes itself, with REQ_NOWAIT, in bios that need
 * no splitting. Whatever would block goes to a worker, as one ordinary bio.
 */
#include <compat/block.h>
#include <linux/blk-integrity.h>
#include <linux/blk-mq.h>
#include <linux/blkdev.h>
#include <linux/slab.h>

#include "../../base/poller.h"
#include "../backend.h"
#include "../backlog.h"
#include "bdev-split.h"
#include "zero.h"

#define MAX_SPARE_BIOS		256
/* Hardware queues remembered in one pass; any further ones may be polled more than once. */
#define MAX_POLLED_QUEUES	32

static bool is_dm(struct block_device *bdev)
{
	return str_has_prefix(bdev->bd_disk->disk_name, "dm-");
}

/*
 * dm calls the drivers below it in the submitter's context. md and nbd block although they accept
 * REQ_NOWAIT, but neither can be polled, and dm has a feature only if all its devices have it.
 * dm-stripe, which shows in the optimal I/O size, takes BLK_STS_AGAIN for a failure of the disk.
 * Bios for dm are not polled, because each would need a poll of its own.
 */
static enum blkfast_volume_mode dm_mode(struct block_device *bdev)
{
	const blk_features_t needed = BLK_FEAT_NOWAIT | BLK_FEAT_POLL;
	const struct queue_limits *lim = &bdev_get_queue(bdev)->limits;

	if ((READ_ONCE(lim->features) & needed) == needed && lim->io_opt <= lim->io_min)
		return BLKFAST_MODE_INTERRUPT;
	return BLKFAST_MODE_WORKER;
}

static enum blkfast_volume_mode bdev_mode(struct block_device *bdev)
{
	struct request_queue *q = bdev_get_queue(bdev);
	bool can_poll = COMPAT_CAN_POLL_BIOS && q->limits.features & BLK_FEAT_POLL;

	if (is_dm(bdev))
		return dm_mode(bdev);
	/* md waits for its superblock and bitmap whatever REQ_NOWAIT says. */
	if (!bdev_nowait(bdev) || str_has_prefix(bdev->bd_disk->disk_name, "md"))
		return BLKFAST_MODE_WORKER;
	if (queue_is_mq(q)) {
		if (q->tag_set->flags & BLK_MQ_F_BLOCKING)
			return BLKFAST_MODE_WORKER;
		can_poll = can_poll && q->tag_set->map[HCTX_TYPE_POLL].nr_queues;
	} else if (bdev->bd_disk->fops->poll_bio) {
		/* Every bio would need a poll of its own. An NVMe multipath head's do not. */
		can_poll = false;
	}
	return can_poll ? BLKFAST_MODE_POLLED : BLKFAST_MODE_INTERRUPT;
}

static void bdev_probe(struct file *file, struct blkfast_properties *props)
{
	struct block_device *bdev = file_bdev(file);

	props->mode = bdev_mode(bdev);
	props->mode_follows_table = is_dm(bdev);
	props->block_size = bdev_logical_block_size(bdev);
	props->min_block_size = props->block_size;
	props->physical_block_size = bdev_physical_block_size(bdev);
	props->min_io_size = bdev_io_min(bdev);
	props->optimal_io_size = bdev_io_opt(bdev);
	props->vec_offset_mask = bdev_dma_alignment(bdev);
	/* So that a bio can be cut between any two. */
	props->vec_len_mask = props->block_size - 1;
	props->fragment_align = fragment_align(bdev);
	props->stable_pages = bdev_stable_writes(bdev) || bdev_get_integrity(bdev);
	if (bdev_max_discard_sectors(bdev))
		props->discard_granularity = bdev_discard_granularity(bdev);
	props->discard_zeroes = compat_bdev_unmaps_to_zeroes(bdev);
	props->non_rotational = !compat_bdev_rot(bdev);
}

/* For a read or a write. */
static blk_opf_t request_opf(const struct blkfast_request *req)
{
	if (req->op == BLKFAST_READ)
		return REQ_OP_READ;
	/* SYNC with IDLE exempts a write from writeback throttling, which sleeps. */
	return REQ_OP_WRITE | REQ_SYNC | REQ_IDLE | (req->flags & BLKFAST_FUA ? REQ_FUA : 0);
}

/* Returns false if there is no memory. The bio must then be ended, and not submitted. */
static inline bool bio_prepare(struct bio *bio, struct blkfast_request *req, blk_opf_t opf,
			       const struct extent *ext, gfp_t gfp)
{
	bool ok = compat_bio_init_vecs(bio, req->volume->bdev, opf, ext->vecs, ext->nr_vecs,
				       ext->skip, ext->len, gfp);

	bio->bi_iter.bi_sector = (req->position + ext->done) >> SECTOR_SHIFT;
	return ok;
}

static void worker_bio_end_io(struct bio *bio)
{
	struct blkfast_request *req = container_of(bio, struct blkfast_request, first.bio);
	int error = blk_status_to_errno(bio->bi_status);

	compat_bio_uninit(bio);
	blkfast_request_end(req, error);
}

static bool bdev_start_rw(struct blkfast_request *req)
{
	struct extent whole = { .len = req->len, .vecs = req->vecs, .nr_vecs = req->nr_vecs };
	struct bio *bio = &req->first.bio;

	if (req->buf)
		extent_in_buf(&whole, req->buf);
	bio_prepare(bio, req, request_opf(req), &whole, GFP_NOIO | __GFP_NOFAIL);
	if (req->volume->charge_cgroup)
		compat_bio_use_current_cgroup(bio);
	bio->bi_end_io = worker_bio_end_io;
	submit_bio(bio);
	return true;
}

static int bdev_zero(struct blkfast_request *req, u64 position, u64 len)
{
	return blkdev_issue_zeroout(req->volume->bdev, position >> SECTOR_SHIFT,
				    len >> SECTOR_SHIFT, GFP_NOIO,
				    req->flags & BLKFAST_UNMAP ? 0 : BLKDEV_ZERO_NOUNMAP);
}

static int bdev_execute(struct blkfast_request *req)
{
	struct block_device *bdev = req->volume->bdev;
	sector_t sector = req->position >> SECTOR_SHIFT;
	sector_t count = req->len >> SECTOR_SHIFT;
	int ret;

	switch (req->op) {
	case BLKFAST_FLUSH:
		return blkdev_issue_flush(bdev);
	case BLKFAST_DISCARD:
		ret = blkdev_issue_discard(bdev, sector, count, GFP_NOIO);
		return ret == -EOPNOTSUPP ? 0 : ret;
	case BLKFAST_ZERO:
		ret = blkfast_zero_in_steps(req, bdev_zero);
		return !ret && req->flags & BLKFAST_FUA ? blkdev_issue_flush(bdev) : ret;
	case BLKFAST_FIND_HOLE:
		/* The block layer has no way to ask a device. */
		blkfast_set_no_hole(req);
		return 0;
	case BLKFAST_READ:
	case BLKFAST_WRITE:
		break;
	}
	return -EOPNOTSUPP;
}

static struct blkfast_bio *spare_bio_get(struct blkfast_poller *poller)
{
	struct blkfast_bio *piece;

	piece = hlist_entry_safe(poller->spare_bios.first, struct blkfast_bio, node);
	if (!piece)
		return kmalloc(sizeof(*piece), GFP_NOWAIT | __GFP_NOWARN);
	hlist_del(&piece->node);
	poller->nr_spare_bios--;
	return piece;
}

static void spare_bio_put(struct blkfast_poller *poller, struct blkfast_bio *piece)
{
	if (poller->nr_spare_bios == MAX_SPARE_BIOS) {
		kfree(piece);
		return;
	}
	hlist_add_head(&piece->node, &poller->spare_bios);
	poller->nr_spare_bios++;
}

void blkfast_bdev_free_spares(struct blkfast_poller *poller)
{
	while (poller->nr_spare_bios)
		kfree(spare_bio_get(poller));
}

static void piece_failed(struct blkfast_bio *piece, bool polled)
{
	struct blkfast_request *req = piece->req;
	blk_status_t status = piece->bio.bi_status;

	/* The device has lost its poll queues, or is a multipath head over paths without any. */
	if (status == BLK_STS_NOTSUPP && polled)
		WRITE_ONCE(req->volume->mode, BLKFAST_MODE_INTERRUPT);
	if (status == BLK_STS_AGAIN || status == BLK_STS_NOTSUPP)
		req->would_block = true;
	else
		req->error = blk_status_to_errno(status);
}

/* Doing the pieces that worked a second time is harmless: the command is still open. */
static void retry_on_worker(struct blkfast_request *req)
{
	if (blkfast_ops[req->op].repeatable)
		blkfast_defer_rw(req);
	else
		blkfast_request_end(req, -EAGAIN);
}

static void piece_ended(struct blkfast_msg *msg)
{
	struct blkfast_bio *piece = container_of(msg, struct blkfast_bio, msg);
	struct blkfast_request *req = piece->req;
	bool polled = !hlist_unhashed(&piece->node);

	if (polled)
		__hlist_del(&piece->node);
	if (unlikely(piece->bio.bi_status))
		piece_failed(piece, polled);
	compat_bio_uninit(&piece->bio);
	if (piece != &req->first)
		spare_bio_put(req->source->poller, piece);
	if (--req->nr_bios)
		return;
	if (unlikely(req->would_block && !req->error))
		retry_on_worker(req);
	else
		blkfast_request_finish(req);
}

/* Runs inside submit_bio(), in an interrupt, or on whoever polled the hardware queue. */
static void piece_end_io(struct bio *bio)
{
	struct blkfast_bio *piece = container_of(bio, struct blkfast_bio, bio);

	compat_bio_end_polling(bio);
	blkfast_source_post(piece->req->source, &piece->msg);
}

static __always_inline void submit_piece(struct blkfast_bio *piece, struct blkfast_request *req,
					 blk_opf_t opf, const struct extent *ext)
{
	bool ok;

	piece->req = req;
	piece->msg.fn = piece_ended;
	if (opf & REQ_POLLED)
		hlist_add_head(&piece->node, &req->source->poller->polled_bios);
	else
		INIT_HLIST_NODE(&piece->node);
	ok = bio_prepare(&piece->bio, req, opf, ext, GFP_NOWAIT | __GFP_NOWARN);
	piece->bio.bi_end_io = piece_end_io;
	if (ok)
		submit_bio(&piece->bio);
	else
		bio_wouldblock_error(&piece->bio);
}

static noinline void submit_pieces(struct blkfast_request *req, blk_opf_t opf)
{
	struct extent ext = { .vecs = req->vecs };

	req->nr_bios = 0;
	do {
		struct blkfast_bio *piece = NULL;

		next_extent(&ext, req, &bdev_get_queue(req->volume->bdev)->limits);
		if (likely(ext.len))
			piece = ext.done ? spare_bio_get(req->source->poller) : &req->first;
		if (unlikely(!piece)) {
			req->would_block = true;
			break;
		}
		req->nr_bios++;
		submit_piece(piece, req, opf, &ext);
	} while (ext.done + ext.len < req->len);

	if (unlikely(!req->nr_bios))
		blkfast_defer_rw(req);
}

/* Every queue takes one segment of 4 KiB, unless it would cross one of its chunks. */
static bool needs_no_fitting(const struct blkfast_request *req)
{
	return req->len <= SZ_4K && (req->buf || req->nr_vecs == 1) &&
	       !bdev_get_queue(req->volume->bdev)->limits.chunk_sectors;
}

void blkfast_plug_hint(unsigned int count)
{
	compat_plug_set_nr_ios(max(count, 1U));
}
EXPORT_SYMBOL_GPL(blkfast_plug_hint);

static void bdev_submit(struct blkfast_request *req)
{
	struct blkfast_volume *vol = req->volume;
	enum blkfast_volume_mode mode = READ_ONCE(vol->mode);
	blk_opf_t opf = request_opf(req) | REQ_NOWAIT;

	if (unlikely(req->op != BLKFAST_READ && req->op != BLKFAST_WRITE)) {
		if ((req->op == BLKFAST_FLUSH && !bdev_write_cache(vol->bdev)) ||
		    (req->op == BLKFAST_DISCARD && !bdev_max_discard_sectors(vol->bdev)))
			blkfast_request_end(req, 0);
		else
			blkfast_defer(req);
		return;
	}
	if (vol->mode_follows_table) {
		mode = dm_mode(vol->bdev);
		if (unlikely(mode != READ_ONCE(vol->mode)))
			WRITE_ONCE(vol->mode, mode);
		/* dm then takes its clone from a per-CPU cache. */
		opf |= REQ_ALLOC_CACHE;
	}
	if (mode == BLKFAST_MODE_WORKER || blkfast_behind_retry(req)) {
		blkfast_defer_rw(req);
		return;
	}
	/*
	 * FUA may turn into a flush, which is not polled. Merging ignores REQ_POLLED, and only a
	 * request's first bio gets a cookie.
	 */
	if (mode == BLKFAST_MODE_POLLED && !(opf & REQ_FUA) && !req->source->poller->contended)
		opf |= REQ_POLLED | REQ_NOMERGE;
	if (needs_no_fitting(req)) {
		const struct extent whole = {
			.len = req->len,
			.vecs = req->buf ? req->buf->chunks : req->vecs,
			.nr_vecs = 1,
		};

		req->nr_bios = 1;
		submit_piece(&req->first, req, opf, &whole);
	} else {
		submit_pieces(req, opf);
	}
}

/* Move one source's polled bios from one list to another. */
void blkfast_bdev_move_polled(const struct blkfast_source *src, struct hlist_head *from,
			      struct hlist_head *to)
{
	struct blkfast_bio *piece;
	struct hlist_node *next;

	hlist_for_each_entry_safe(piece, next, from, node) {
		if (piece->req->source == src) {
			hlist_del(&piece->node);
			hlist_add_head(&piece->node, to);
		}
	}
}

/* Poll each hardware queue that has one of our bios, once. Returns whether there was any. */
bool blkfast_bdev_poll(struct blkfast_poller *poller)
{
	struct {
		struct block_device *bdev;
		blk_qc_t cookie;
	} seen[MAX_POLLED_QUEUES] __uninitialized;
	unsigned int nr_seen = 0, i;
	struct blkfast_bio *piece;
	DEFINE_IO_COMP_BATCH(batch);

	hlist_for_each_entry(piece, &poller->polled_bios, node) {
		blk_qc_t cookie = compat_bio_cookie(&piece->bio);
		struct block_device *bdev = READ_ONCE(piece->bio.bi_bdev);

		if (cookie == BLK_QC_T_NONE)
			continue;
		for (i = 0; i < nr_seen; i++)
			if (seen[i].bdev == bdev && seen[i].cookie == cookie)
				break;
		if (i < nr_seen)
			continue;
		if (nr_seen < MAX_POLLED_QUEUES) {
			seen[nr_seen].bdev = bdev;
			seen[nr_seen++].cookie = cookie;
		}
		compat_bio_poll(&piece->bio, &batch);
	}
	if (batch.complete)
		batch.complete(&batch);
	return nr_seen;
}

const struct blkfast_backend blkfast_bdev_backend = {
	.probe		= bdev_probe,
	.submit		= bdev_submit,
	.start_rw	= bdev_start_rw,
	.execute	= bdev_execute,
};
