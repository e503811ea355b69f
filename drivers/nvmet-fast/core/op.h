/* SPDX-License-Identifier: GPL-2.0 */
/* The description of a command. The tables of these are in cmd/. */
#ifndef _NVF_OP_H
#define _NVF_OP_H

#include <nvmet-fast/transport.h>

#define NVF_OP_NAMESPACE	BIT(0)	/* executes with req->ns */
#define NVF_OP_BACKEND		BIT(1)	/* submits requests to the namespace's volume */
#define NVF_OP_WRITES		BIT(2)	/* changes blocks */
#define NVF_OP_BLOCKS		BIT(3)	/* has a range of blocks in the same fields as Read */
#define NVF_OP_BLOCK_DATA	BIT(4)	/* transfers the data of that range */
#define NVF_OP_PADDED		BIT(5)	/* the host may give a longer buffer than is needed */
#define NVF_OP_DISCOVERY	BIT(6)	/* discovery controllers have it too */
#define NVF_OP_VECS		BIT(7)	/* can execute with its data in req->vecs */

#define NVF_FUSE_BITS		(NVME_CMD_FUSE_FIRST | NVME_CMD_FUSE_SECOND)

/* Whether @second has arrived just after @first, and the two are marked as fused. */
static inline bool nvf_req_follows_half(const struct nvf_req *second, const struct nvf_req *first)
{
	return first && second->previous == first &&
	       (first->cmd.common.flags & NVF_FUSE_BITS) == NVME_CMD_FUSE_FIRST &&
	       (second->cmd.common.flags & NVF_FUSE_BITS) == NVME_CMD_FUSE_SECOND;
}

/* Where a command runs. queue/worker.c says why there are two kinds of worker. */
enum nvf_op_context {
	NVF_OP_UNSUPPORTED,		/* a gap in a table */
	NVF_ON_POLLER,
	NVF_ON_WORKER,
	NVF_ON_AUTH_WORKER,
};

/**
 * struct nvf_op - one command
 * @context: where it runs
 * @length: return the bytes of data that the command's fields call for. NULL means none.
 * @check: optional; validate the fields before any data moves, and return a status. With
 *	NVF_OP_BLOCKS the decoder checks the fields itself, and calls neither this nor @length.
 * @execute: with NVF_ON_POLLER: start the command without sleeping. nvf_req_complete() must
 *	follow, at once or later.
 * @work: in any other context: run the command and return its status. The buffer for a reply has
 *	been zeroed.
 * @done: optional; runs on the poller after @work, in place of nvf_req_complete()
 * @flags: NVF_OP_*
 * @denied_by: those of NVF_DENY_READS and NVF_DENY_WRITES that forbid the command
 */
struct nvf_op {
	enum nvf_op_context context;
	u64 (*length)(const struct nvf_req *req);
	u16 (*check)(const struct nvf_req *req);
	void (*execute)(struct nvf_req *req);
	u16 (*work)(struct nvf_req *req);
	void (*done)(struct nvf_req *req);
	unsigned int flags;
	u8 denied_by;
};

/* Whether the backend may have requests for the command now. */
static inline bool nvf_req_at_backend(const struct nvf_req *req)
{
	return req->ns && req->op->flags & NVF_OP_BACKEND;
}

#endif
