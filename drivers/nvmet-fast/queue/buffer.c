// SPDX-License-Identifier: GPL-2.0
/*
 * The rules for data buffers. A request that cannot have its buffer waits. Only one that has the
 * reserve and lacks a scratch buffer fails instead.
 *
 * 1. Buffers come from the queue's cache, and are charged to the host's account.
 * 2. A queue takes no more buffers for a namespace that holds MAX_PAGES_HELD, and only one for
 *    admin commands. In-capsule data does not count.
 * 3. A host at host_buffer_bytes still gets one buffer for each of a few namespaces of each queue,
 *    until it reaches its hard limit. A frozen backend therefore stops no other.
 * 4. When the machine is short of memory, one request at a time takes the poller's reserve. A host
 *    that keeps the reserve for NVF_RESERVE_TIMEOUT is disconnected.
 * 5. In-capsule data on a byte stream falls back on the queue's spare buffer, because the
 *    transport cannot read the data that other requests wait for until it has read past this.
 * 6. While a queue has idle buffers, a tick frees those that it has not needed lately.
 */
#include <linux/slab.h>

#include "../core/account.h"
#include "../core/ctrl.h"
#include "../core/op.h"
#include "buffer.h"

/* This bounds what a host that stops reading, or withholds data, can make a queue hold. */
#define MAX_PAGES_HELD		(SZ_32M / PAGE_SIZE)
/* Identify and the ANA log fit in this, and a host cannot reconnect without them. */
#define SMALL_ADMIN_BUFFER	SZ_32K
#define TICK			HZ
#define REPORT_INTERVAL		(60 * HZ)

int nvf_queue_alloc_buffers(struct nvf_queue *queue)
{
	u32 in_capsule = max_t(u32, queue->conn.limits.inline_size, NVF_MIN_IN_CAPSULE);
	struct nvf_queue_buffers *buffers = &queue->buffers;

	buffers->pages_held = kcalloc(NVF_MAX_NAMESPACES, sizeof(*buffers->pages_held), GFP_KERNEL);
	if (!buffers->pages_held)
		return -ENOMEM;
	if (!queue->transport->byte_stream)
		return 0;
	buffers->spare = blkfast_buf_alloc(in_capsule, GFP_KERNEL);
	return buffers->spare ? 0 : -ENOMEM;
}

void nvf_queue_free_buffers(struct nvf_queue *queue)
{
	blkfast_buf_free(queue->buffers.spare);
	kfree(queue->buffers.pages_held);
	queue->buffers.spare = NULL;
	queue->buffers.pages_held = NULL;
}

/*
 * The release of one of the queue's own requests wakes it, and the tick finds what the host's
 * other queues have freed. Retrying more often would let a host load the poller for nothing.
 */
static void wait_for_host_limit(struct nvf_queue *queue)
{
	queue->wake_on_release = true;
	nvf_buffer_tick_arm(queue);
}

static bool capsule_may_exceed_limit(const struct nvf_req *req)
{
	const struct nvf_queue *queue = req->queue;

	/* The first half frees the spare only with this one, so a queue has one such buffer. */
	if (nvf_req_follows_half(req, req->previous) && req->previous->buf == queue->buffers.spare)
		return true;
	/* A pause cannot hold a command that has the spare, and a fused half would keep it long. */
	return (READ_ONCE(queue->pausing) || req->cmd.common.flags & NVF_FUSE_BITS) &&
	       !nvf_account_at_hard_limit(queue->ctrl->account);
}

bool nvf_req_get_capsule_buffer(struct nvf_req *req)
{
	struct nvf_queue *queue = req->queue;
	struct nvf_queue_buffers *buffers = &queue->buffers;

	req->buf = blkfast_cache_get(&queue->conn.cache, req->len);
	if (likely(req->buf))
		return true;
	if (queue->conn.admitted && capsule_may_exceed_limit(req))
		req->buf = blkfast_cache_alloc_over_limit(&queue->conn.cache, req->len);
	if (req->buf)
		return true;
	if (queue->conn.admitted && !buffers->spare_in_use &&
	    blkfast_buf_exclusive(buffers->spare)) {
		buffers->spare_in_use = true;
		req->buf = buffers->spare;
		return true;
	}
	if (queue->conn.cache.denied && buffers->spare_in_use)
		wait_for_host_limit(queue);
	else
		nvf_conn_retry(&queue->conn);
	return false;
}
EXPORT_SYMBOL_GPL(nvf_req_get_capsule_buffer);

/* Rule 3, for the namespace that @page_count belongs to. */
static bool may_exceed_limit(struct nvf_queue *queue, const u16 *page_count, u32 len)
{
	struct nvf_queue_buffers *buffers = &queue->buffers;
	const u16 **unused = NULL;

	if (*page_count)
		return false;
	if ((queue->qid || len > SMALL_ADMIN_BUFFER) &&
	    nvf_account_at_hard_limit(queue->ctrl->account))
		return false;
	for (int i = 0; i < ARRAY_SIZE(buffers->over_limit); i++) {
		if (buffers->over_limit[i] && !*buffers->over_limit[i])
			buffers->over_limit[i] = NULL;
		if (!buffers->over_limit[i])
			unused = &buffers->over_limit[i];
	}
	if (unused)
		*unused = page_count;
	return unused;
}

static bool get_reserve(struct nvf_req *req)
{
	struct nvf_queue *queue = req->queue;

	req->buf = queue->conn.admitted ? blkfast_reserve_get(&queue->conn.source, req->len) : NULL;
	if (!req->buf) {
		nvf_conn_retry(&queue->conn);
		return false;
	}
	queue->buffers.reserve_user = req;
	nvf_req_restart_reserve_timeout(req);
	nvf_buffer_tick_arm(queue);
	return true;
}

/* Set the buffer of a decoded request. On failure the queue is woken when it is worth retrying. */
bool nvf_req_get_buffer(struct nvf_req *req)
{
	struct nvf_queue *queue = req->queue;
	struct blkfast_cache *cache = &queue->conn.cache;
	u16 *page_count = NULL;

	if (req->ns && blkfast_volume_is_null(&req->ns->volume) &&
	    req->cmd.common.opcode == nvme_cmd_read) {
		req->buf = blkfast_source_zeroes(&queue->conn.source);
		return true;
	}
	if (likely(queue->conn.admitted)) {
		page_count = req->ns ? &queue->buffers.pages_held[req->ns->slot] :
				       &queue->buffers.admin_pages_held;
		if (unlikely(*page_count >= (req->ns ? MAX_PAGES_HELD : 1))) {
			queue->wake_on_release = true;
			return false;
		}
	}
	req->buf = blkfast_cache_get(cache, req->len);
	if (unlikely(!req->buf) && cache->denied) {
		/* A host at its own limit must not take the reserve, which all hosts share. */
		if (!may_exceed_limit(queue, page_count, req->len)) {
			wait_for_host_limit(queue);
			return false;
		}
		req->buf = blkfast_cache_alloc_over_limit(cache, req->len);
	}
	if (unlikely(!req->buf))
		return get_reserve(req);
	req->page_count = page_count;
	if (likely(page_count))
		*page_count += BIT(req->buf->order);
	return true;
}

void nvf_req_put_buffer(struct nvf_req *req)
{
	struct nvf_queue *queue = req->queue;
	struct nvf_queue_buffers *buffers = &queue->buffers;

	if (unlikely(req->vecs))
		queue->transport->put_vecs(&queue->conn, req);
	if (unlikely(req->buf->kind == BLKFAST_BUF_RESERVE)) {
		buffers->reserve_user = NULL;
		blkfast_reserve_put(&queue->conn.source);
	} else if (unlikely(buffers->spare_in_use && req->buf == buffers->spare)) {
		buffers->spare_in_use = false;
	} else if (req->buf->kind == BLKFAST_BUF_OWNED) {
		if (req->page_count)
			*req->page_count -= BIT(req->buf->order);
		req->page_count = NULL;
		blkfast_cache_put(&queue->conn.cache, req->buf);
	}
	req->buf = NULL;
}

/* Copy the data that the transport has kept in its own memory to the request's buffer. */
void nvf_req_gather_vecs(struct nvf_req *req)
{
	size_t offset = 0;

	for (unsigned int i = 0; i < req->nr_vecs; offset += req->vecs[i++].bv_len) {
		const struct bio_vec *vec = &req->vecs[i];
		const void *data = page_address(vec->bv_page) + vec->bv_offset;
		size_t len = vec->bv_len;

		if (data != blkfast_buf_at(req->buf, offset, &len))
			blkfast_buf_write(req->buf, offset, data, vec->bv_len);
	}
	req->queue->transport->put_vecs(&req->queue->conn, req);
}

static atomic_t *nr_scratch_buffers(const struct nvf_queue *queue)
{
	struct nvf_account *account = queue->ctrl->account;

	return &(account->parent ?: account)->nr_scratch_buffers;
}

/*
 * Get a buffer for the disk's data, beside that of the host's; or NULL. The first buffers of such
 * commands may have taken all that the host may have, and none is freed before it has had a second.
 * To avoid that deadlock, one command at a time may exceed even the hard limit.
 */
struct blkfast_buf *nvf_queue_get_scratch_buffer(struct nvf_queue *queue, u32 len)
{
	struct blkfast_buf *buf = blkfast_cache_get(&queue->conn.cache, len);

	if (!buf && (!atomic_read(nr_scratch_buffers(queue)) ||
		     !nvf_account_at_hard_limit(queue->ctrl->account)))
		buf = blkfast_cache_alloc_over_limit(&queue->conn.cache, len);
	if (buf)
		atomic_inc(nr_scratch_buffers(queue));
	return buf;
}

void nvf_queue_put_scratch_buffer(struct nvf_queue *queue, struct blkfast_buf *buf)
{
	blkfast_cache_put(&queue->conn.cache, buf);
	atomic_dec(nr_scratch_buffers(queue));
}

/*
 * Get the buffer through which a command passes the disk's data, or NULL. No buffer of the host's
 * limits the number of such commands, so this counts against rule 2 and stops at the host's limit.
 */
struct blkfast_buf *nvf_req_get_copy_buffer(struct nvf_req *req, u32 len)
{
	struct nvf_queue *queue = req->queue;
	u16 *page_count = &queue->buffers.pages_held[req->ns->slot];
	struct blkfast_buf *buf;

	if (blkfast_volume_is_null(&req->ns->volume))
		return blkfast_zeroes;
	if (*page_count >= MAX_PAGES_HELD ||
	    (atomic_read(nr_scratch_buffers(queue)) &&
	     blkfast_budget_exhausted(&queue->ctrl->account->buffers)))
		return NULL;
	buf = nvf_queue_get_scratch_buffer(queue, len);
	if (buf)
		*page_count += BIT(buf->order);
	return buf;
}

void nvf_req_put_copy_buffer(struct nvf_req *req, struct blkfast_buf *buf)
{
	if (buf == blkfast_zeroes)
		return;
	req->queue->buffers.pages_held[req->ns->slot] -= BIT(buf->order);
	nvf_queue_put_scratch_buffer(req->queue, buf);
}

bool nvf_conn_awaits_release(const struct nvf_conn *conn)
{
	return to_queue(conn)->wake_on_release || to_queue(conn)->buffers.reserve_user;
}
EXPORT_SYMBOL_GPL(nvf_conn_awaits_release);

static void report_host_limit(const struct nvf_queue *queue)
{
	struct nvf_account *account = queue->ctrl->account;

	if (time_before(jiffies, READ_ONCE(account->next_buffer_report)))
		return;
	WRITE_ONCE(account->next_buffer_report, jiffies + REPORT_INTERVAL);
	pr_info_ratelimited("%s at %s is slowed down, because of host_buffer_bytes\n",
			    queue->ctrl->hostnqn, queue->peer);
}

void __nvf_buffer_tick_arm(struct nvf_queue *queue)
{
	queue->buffers.tick_armed = true;
	queue->buffers.next_tick = jiffies + TICK;
	blkfast_source_timer(&queue->conn.source, queue->buffers.next_tick);
}

/* A request that has a namespace is waiting for the disk, and not for the host. */
static bool is_executing(const struct nvf_req *req)
{
	return req->ns || (req->partner && req->partner->ns);
}

/* The queue's timer has fired, perhaps for another of its users. */
void nvf_buffer_tick(struct nvf_queue *queue)
{
	struct nvf_queue_buffers *buffers = &queue->buffers;
	struct nvf_req *reserve_user = buffers->reserve_user;

	if (!buffers->tick_armed)
		return;
	if (time_before(jiffies, buffers->next_tick)) {
		blkfast_source_timer(&queue->conn.source, buffers->next_tick);
		return;
	}
	if (queue->conn.cache.denied)
		report_host_limit(queue);
	blkfast_cache_trim(&queue->conn.cache);
	if (reserve_user && !is_executing(reserve_user) &&
	    time_after(jiffies, buffers->reserve_deadline))
		nvf_conn_stop(&queue->conn, "the host was too slow with the reserve buffer");
	buffers->tick_armed = false;
	if (queue->conn.cache.cached_bytes || reserve_user)
		__nvf_buffer_tick_arm(queue);
}
