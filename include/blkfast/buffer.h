/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Data buffers. Each source has a cache of its own, and new buffers are zeroed,
 * so that no data passes from one tenant to another.
 */
#ifndef _BLKFAST_BUFFER_H
#define _BLKFAST_BUFFER_H

#include <linux/bvec.h>
#include <linux/list.h>
#include <linux/mm.h>
#include <linux/sizes.h>

#define BLKFAST_BUF_MAX_SHIFT	20
#define BLKFAST_BUF_MAX		BIT(BLKFAST_BUF_MAX_SHIFT)
#define BLKFAST_BUF_ORDERS	(BLKFAST_BUF_MAX_SHIFT - PAGE_SHIFT + 1)

struct blkfast_source;

enum blkfast_buf_kind {
	BLKFAST_BUF_OWNED,
	BLKFAST_BUF_RESERVE,	/* the poller's: must be sent by copy */
	BLKFAST_BUF_ZEROES,	/* the zero page, over and over: read-only */
};

/* 2^@order pages, as @nr_chunks folios of 2^@chunk_shift bytes each. */
struct blkfast_buf {
	struct list_head node;
	u8 kind;
	u8 order;
	u8 chunk_shift;
	u8 epoch;
	u16 nr_chunks;
	struct bio_vec chunks[] __counted_by(nr_chunks);
};

struct blkfast_cache {
	struct {
		struct list_head free;	/* taken from the tail, which is warm */
		struct list_head held;	/* someone else has references */
	} orders[BLKFAST_BUF_ORDERS];
	size_t cached_bytes;
	size_t lent_bytes;
	u8 epoch;
};

extern struct blkfast_buf *blkfast_zeroes;

struct blkfast_buf *blkfast_buf_alloc(size_t len, gfp_t gfp);
void blkfast_buf_free(struct blkfast_buf *buf);
bool blkfast_buf_exclusive(const struct blkfast_buf *buf);
void blkfast_buf_write(struct blkfast_buf *buf, size_t offset, const void *from, size_t len);
void blkfast_buf_zero(struct blkfast_buf *buf, size_t len);

void blkfast_cache_init(struct blkfast_cache *cache);
void blkfast_cache_destroy(struct blkfast_cache *cache);
struct blkfast_buf *blkfast_cache_get(struct blkfast_cache *cache, size_t len);
void blkfast_cache_put(struct blkfast_cache *cache, struct blkfast_buf *buf);
void blkfast_cache_trim(struct blkfast_cache *cache);

struct blkfast_buf *blkfast_reserve_borrow(struct blkfast_source *src, size_t len);
void blkfast_reserve_return(struct blkfast_source *src);

static inline size_t blkfast_buf_size(const struct blkfast_buf *buf)
{
	return PAGE_SIZE << buf->order;
}

/* The address of byte @offset. Shortens *@len to what is contiguous from there. */
static inline void *blkfast_buf_at(const struct blkfast_buf *buf, size_t offset, size_t *len)
{
	const struct bio_vec *chunk = &buf->chunks[offset >> buf->chunk_shift];

	offset &= chunk->bv_len - 1;
	*len = min_t(size_t, *len, chunk->bv_len - offset);
	return page_address(chunk->bv_page) + offset;
}

/* The first PAGE_SIZE bytes are always contiguous. */
static inline void *blkfast_buf_head(const struct blkfast_buf *buf)
{
	return page_address(buf->chunks[0].bv_page);
}

#endif
