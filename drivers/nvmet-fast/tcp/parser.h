/* SPDX-License-Identifier: GPL-2.0 */
/* Framing the host's byte stream into PDUs: a function of bytes and state, and nothing else. */
#ifndef _NVF_TCP_PARSER_H
#define _NVF_TCP_PARSER_H

#include <blkfast/buffer.h>
#include <linux/nvme-tcp.h>

#define NVF_TCP_MAX_H2C_DATA	BLKFAST_BUF_MAX

enum nvf_tcp_event {
	NVF_TCP_NEED_MORE,	/* all the bytes are used */
	NVF_TCP_HEADER,		/* @pdu is well formed; set @buf to keep its @data_len bytes */
	NVF_TCP_PAYLOAD,	/* those bytes have come; see @data_damaged */
	NVF_TCP_MALFORMED,	/* see @fes and @fei; the stream is lost */
};

struct nvf_tcp_parser {
	/* Settings. Change them only between PDUs, or on NVF_TCP_HEADER. */
	bool initialized;	/* the ICReq has been seen */
	u8 header_digest;	/* each digest's length: 0 if it is off */
	u8 data_digest;
	u32 max_in_capsule;
	struct blkfast_buf *buf;
	u32 offset;

	/* Results. */
	union {
		union nvme_tcp_pdu pdu;
		struct nvme_tcp_hdr hdr;
		u8 bytes[sizeof(union nvme_tcp_pdu)];
	};
	u32 data_len;
	bool data_damaged;
	u16 fes;
	u32 fei;

	/* Progress. */
	u8 stage;
	u32 have;
	__le32 digest;
};

enum nvf_tcp_event nvf_tcp_parse(struct nvf_tcp_parser *p, const u8 **data, size_t *len);
__le32 nvf_tcp_header_digest(const void *header, size_t len);
__le32 nvf_tcp_data_digest(const struct blkfast_buf *buf, size_t offset, size_t len);

#endif
