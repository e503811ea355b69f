// SPDX-License-Identifier: GPL-2.0
#include <blkfast/build.h>
#include <linux/module.h>

#include "tcp.h"

/* A queue's fixed cost is its spare buffer. The socket's memory is accounted elsewhere. */
static size_t nvf_tcp_footprint(const struct nvf_limits *limits, bool io, u16 depth)
{
	return PAGE_SIZE << get_order(max_t(u32, limits->inline_size, NVF_MIN_IN_CAPSULE));
}

static const struct nvf_transport nvf_tcp_transport = {
	.owner		= THIS_MODULE,
	.name		= "tcp",
	.trtype		= NVMF_TRTYPE_TCP,
	.req_size	= sizeof(struct nvf_tcp_cmd),
	.byte_stream	= true,
	.default_limits	= { SZ_16K, BLKFAST_BUF_MAX, NVF_MAX_DEPTH },
	.max_limits	= { SZ_64K, BLKFAST_BUF_MAX, NVF_MAX_DEPTH },
	.listen		= nvf_tcp_listen,
	.unlisten	= nvf_tcp_unlisten,
	.open		= nvf_tcp_open,
	.footprint	= nvf_tcp_footprint,
	.receive	= nvf_tcp_receive,
	.fetch		= nvf_tcp_fetch,
	.put_vecs	= nvf_tcp_put_fragments,
	.send_piece	= nvf_tcp_send_piece,
	.respond	= nvf_tcp_respond,
	.send		= nvf_tcp_send,
	.send_mode	= nvf_tcp_send_mode,
	.close		= nvf_tcp_close,
	.destroy	= nvf_tcp_destroy,
	.between_pdus	= nvf_tcp_between_pdus,
	.save		= nvf_tcp_save,
	.restore	= nvf_tcp_restore,
	.silent_ms	= nvf_tcp_silent_ms,
};

static int __init nvf_tcp_init(void)
{
	BUILD_BUG_ON(offsetof(struct nvf_tcp_queue, conn));
	BUILD_BUG_ON(offsetof(struct nvf_tcp_cmd, req));
	return nvf_transport_register(&nvf_tcp_transport);
}
module_init(nvf_tcp_init);

static void __exit nvf_tcp_exit(void)
{
	nvf_transport_unregister(&nvf_tcp_transport);
}
module_exit(nvf_tcp_exit);

BLKFAST_MODULE_BUILD();
MODULE_DESCRIPTION("Polled NVMe/TCP target");
MODULE_LICENSE("GPL");
MODULE_ALIAS_NVF_TRANSPORT(3);	/* NVMF_TRTYPE_TCP */
