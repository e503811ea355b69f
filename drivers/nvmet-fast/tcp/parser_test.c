// SPDX-License-Identifier: GPL-2.0
/* The parser must read a stream alike however it is cut up. */
#include <kunit/test.h>
#include <linux/prandom.h>
#include <linux/unaligned.h>

#include "parser.h"

#define IN_CAPSULE_LIMIT	200
#define CMD_LEN			sizeof(struct nvme_tcp_cmd_pdu)

/* What a parser reported: each header and each payload, in order. */
struct transcript {
	u8 bytes[1024];
	size_t len;
	unsigned int damaged;
	u16 fes;
	u32 fei;
};

struct stream {
	u8 bytes[1024];
	size_t len;
	u8 header_digest;
	u8 data_digest;
	struct transcript expected;
	struct transcript seen;
	struct nvf_tcp_parser parser;
	struct blkfast_buf *buf;
};

static int make_stream(struct kunit *test)
{
	struct stream *s = kunit_kzalloc(test, sizeof(*s), GFP_KERNEL);

	if (!s)
		return -ENOMEM;
	test->priv = s;
	s->buf = blkfast_buf_alloc(PAGE_SIZE, GFP_KERNEL);
	return s->buf ? 0 : -ENOMEM;
}

static void destroy_stream(struct kunit *test)
{
	struct stream *s = test->priv;

	if (s)
		blkfast_buf_free(s->buf);
}

/* Bit by bit, so as to share nothing with the code under test. */
static u32 reference_crc32c(const u8 *bytes, size_t len)
{
	u32 crc = ~0;

	for (size_t i = 0; i < len; i++) {
		crc ^= bytes[i];
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
	}
	return ~crc;
}

static void note(struct transcript *t, const void *bytes, size_t len)
{
	memcpy(t->bytes + t->len, bytes, len);
	t->len += len;
}

static void restart(struct stream *s, bool header_digest, bool data_digest)
{
	s->len = 0;
	s->header_digest = header_digest ? NVME_TCP_DIGEST_LENGTH : 0;
	s->data_digest = data_digest ? NVME_TCP_DIGEST_LENGTH : 0;
	memset(&s->expected, 0, sizeof(s->expected));
}

static void seal_header(struct stream *s, u8 *pdu, u8 hlen)
{
	if (s->header_digest)
		put_unaligned_le32(reference_crc32c(pdu, hlen), pdu + hlen);
}

static u8 *add_pdu(struct stream *s, u8 type, u8 hlen, u32 data_len)
{
	u8 digest = type == nvme_tcp_icreq ? 0 : s->header_digest;
	u8 trailer = data_len ? s->data_digest : 0;
	u8 *pdu = s->bytes + s->len, *data = pdu + hlen + digest;
	struct nvme_tcp_hdr hdr = {
		.type = type,
		.flags = (digest ? NVME_TCP_F_HDGST : 0) | (trailer ? NVME_TCP_F_DDGST : 0),
		.hlen = hlen,
		.pdo = data_len ? hlen + digest : 0,
		.plen = cpu_to_le32(hlen + digest + data_len + trailer),
	};

	/* Full of bytes that would pass for the start of a command. */
	for (size_t i = 0; i < le32_to_cpu(hdr.plen); i++)
		pdu[i] = i % 2 ? s->len + i : nvme_tcp_cmd;
	memcpy(pdu, &hdr, sizeof(hdr));
	if (digest)
		seal_header(s, pdu, hlen);
	if (trailer)
		put_unaligned_le32(reference_crc32c(data, data_len), data + data_len);
	note(&s->expected, pdu, hlen);
	note(&s->expected, data, data_len);
	s->len += le32_to_cpu(hdr.plen);
	return pdu;
}

static void add_icreq(struct stream *s)
{
	add_pdu(s, nvme_tcp_icreq, sizeof(struct nvme_tcp_icreq_pdu), 0);
}

static void add_session(struct stream *s)
{
	add_icreq(s);
	add_pdu(s, nvme_tcp_cmd, CMD_LEN, 0);
	add_pdu(s, nvme_tcp_cmd, CMD_LEN, 90);
	add_pdu(s, nvme_tcp_h2c_data, sizeof(struct nvme_tcp_data_pdu), 1);
	add_pdu(s, nvme_tcp_h2c_data, sizeof(struct nvme_tcp_data_pdu), 80);
	add_pdu(s, nvme_tcp_cmd, CMD_LEN, 0);
}

/* Act as the transport does. Returns false once the stream is lost. */
static bool feed(struct stream *s, const u8 *bytes, size_t len)
{
	struct nvf_tcp_parser *p = &s->parser;

	while (len) {
		switch (nvf_tcp_parse(p, &bytes, &len)) {
		case NVF_TCP_HEADER:
			note(&s->seen, p->bytes, p->hdr.hlen);
			p->initialized = true;
			p->header_digest = s->header_digest;
			p->data_digest = s->data_digest;
			p->buf = p->data_len <= PAGE_SIZE - 7 ? s->buf : NULL;
			p->offset = 7;
			break;
		case NVF_TCP_PAYLOAD:
			note(&s->seen, blkfast_buf_head(s->buf) + 7, p->data_len);
			s->seen.damaged += p->data_damaged;
			break;
		case NVF_TCP_MALFORMED:
			s->seen.fes = p->fes;
			s->seen.fei = p->fei;
			return false;
		case NVF_TCP_NEED_MORE:
			break;
		}
	}
	return true;
}

/* One piece of @first bytes, then pieces of @rest. */
static void parse(struct stream *s, size_t first, size_t rest)
{
	size_t done = 0, piece = first;

	memset(&s->seen, 0, sizeof(s->seen));
	s->parser = (struct nvf_tcp_parser) { .max_in_capsule = IN_CAPSULE_LIMIT };
	while (done < s->len && feed(s, s->bytes + done, min(piece, s->len - done))) {
		done += piece;
		piece = rest;
	}
}

static void expect_at_every_split(struct kunit *test, struct stream *s)
{
	for (size_t split = 1; split <= s->len; split++) {
		parse(s, split, s->len);
		KUNIT_ASSERT_EQ_MSG(test, s->seen.fes, s->expected.fes, "split at %zu", split);
		KUNIT_ASSERT_EQ_MSG(test, s->seen.fei, s->expected.fei, "split at %zu", split);
		KUNIT_ASSERT_EQ_MSG(test, memcmp(&s->seen, &s->expected, sizeof(s->seen)), 0,
				    "split at %zu", split);
		parse(s, split, split);
		KUNIT_ASSERT_EQ_MSG(test, memcmp(&s->seen, &s->expected, sizeof(s->seen)), 0,
				    "pieces of %zu", split);
	}
}

static void a_session_at_every_split(struct kunit *test)
{
	for (int digests = 0; digests < 4; digests++) {
		restart(test->priv, digests & 1, digests & 2);
		add_session(test->priv);
		expect_at_every_split(test, test->priv);
	}
}

static void damaged_data_keeps_the_framing(struct kunit *test)
{
	struct stream *s = test->priv;

	restart(s, true, true);
	add_icreq(s);
	add_pdu(s, nvme_tcp_cmd, CMD_LEN, IN_CAPSULE_LIMIT);
	s->bytes[s->len - 1] ^= 1;
	add_pdu(s, nvme_tcp_cmd, CMD_LEN, 8);
	s->expected.damaged = 1;
	expect_at_every_split(test, s);
}

#define FIELD(name)	offsetof(struct nvme_tcp_hdr, name)
#define INVALID		NVME_TCP_FES_INVALID_PDU_HDR
#define TOO_MUCH	NVME_TCP_FES_DATA_LIMIT_EXCEEDED

/* One byte changed in a command with both digests and 8 bytes of data: 88 in all. */
static const struct malformed_case {
	const char *name;
	u8 offset;
	u8 value;
	u16 fes;
	u32 fei;
} malformed_cases[] = {
	{ "unknown type", FIELD(type), 0x42, INVALID, FIELD(type) },
	{ "a controller's type", FIELD(type), nvme_tcp_c2h_data, INVALID, FIELD(type) },
	{ "second ICReq", FIELD(type), nvme_tcp_icreq, NVME_TCP_FES_PDU_SEQ_ERR, 0 },
	{ "short header", FIELD(hlen), 8, INVALID, FIELD(hlen) },
	{ "long header", FIELD(hlen), 255, INVALID, FIELD(hlen) },
	{ "no header digest", FIELD(flags), NVME_TCP_F_DDGST, INVALID, FIELD(flags) },
	{ "no data digest", FIELD(flags), NVME_TCP_F_HDGST, INVALID, FIELD(flags) },
	{ "data inside the header", FIELD(pdo), 8, INVALID, FIELD(pdo) },
	{ "padding", FIELD(pdo), 80, INVALID, FIELD(pdo) },
	{ "no length", FIELD(plen), 0, INVALID, FIELD(plen) },
	{ "shorter than its header", FIELD(plen), 75, INVALID, FIELD(plen) },
	{ "a digest of no data", FIELD(plen), 80, INVALID, FIELD(plen) },
	{ "over the capsule's limit", FIELD(plen) + 1, 1, TOO_MUCH },
	{ "gigabytes", FIELD(plen) + 3, 0xff, TOO_MUCH },
};

KUNIT_ARRAY_PARAM_DESC(malformed, malformed_cases, name);

/* Returns a command that is expected to end the stream, with nothing of it reported. */
static u8 *add_doomed_command(struct stream *s)
{
	struct transcript *expected = &s->expected;
	size_t reported = expected->len;
	u8 *pdu = add_pdu(s, nvme_tcp_cmd, CMD_LEN, 8);

	memset(expected->bytes + reported, 0, expected->len - reported);
	expected->len = reported;
	return pdu;
}

static void malformed_headers(struct kunit *test)
{
	const struct malformed_case *c = test->param_value;
	struct stream *s = test->priv;
	u8 *pdu;

	restart(s, true, true);
	add_icreq(s);
	pdu = add_doomed_command(s);
	pdu[c->offset] = c->value;
	seal_header(s, pdu, CMD_LEN);
	s->expected.fes = c->fes;
	s->expected.fei = c->fei;
	expect_at_every_split(test, s);
}

static void a_damaged_header_ends_the_stream(struct kunit *test)
{
	struct stream *s = test->priv;
	u8 *pdu;

	restart(s, true, false);
	add_icreq(s);
	pdu = add_doomed_command(s);
	pdu[40] ^= 1;
	s->expected.fes = NVME_TCP_FES_HDR_DIGEST_ERR;
	s->expected.fei = get_unaligned_le32(pdu + CMD_LEN);
	expect_at_every_split(test, s);
}

static void the_icreq_comes_first(struct kunit *test)
{
	struct stream *s = test->priv;

	add_doomed_command(s);
	s->expected.fes = NVME_TCP_FES_PDU_SEQ_ERR;
	expect_at_every_split(test, s);
}

static void garbled_streams_read_alike_in_any_pieces(struct kunit *test)
{
	struct stream *s = test->priv;
	unsigned int rejected = 0;
	struct rnd_state random;

	prandom_seed_state(&random, 1);
	for (int round = 0; round < 500; round++) {
		restart(s, round & 1, round & 2);
		add_session(s);
		for (int i = 0; i < 4; i++)
			s->bytes[prandom_u32_state(&random) % s->len] = prandom_u32_state(&random);
		parse(s, s->len, s->len);
		s->expected = s->seen;
		rejected += !!s->seen.fes;
		parse(s, prandom_u32_state(&random) % s->len + 1,
		      prandom_u32_state(&random) % 90 + 1);
		KUNIT_ASSERT_EQ_MSG(test, memcmp(&s->seen, &s->expected, sizeof(s->seen)), 0,
				    "round %d", round);
	}
	KUNIT_EXPECT_GT(test, rejected, 50);
	KUNIT_EXPECT_LT(test, rejected, 450);
}

static struct kunit_case parser_cases[] = {
	KUNIT_CASE(a_session_at_every_split),
	KUNIT_CASE(damaged_data_keeps_the_framing),
	KUNIT_CASE_PARAM(malformed_headers, malformed_gen_params),
	KUNIT_CASE(a_damaged_header_ends_the_stream),
	KUNIT_CASE(the_icreq_comes_first),
	KUNIT_CASE(garbled_streams_read_alike_in_any_pieces),
	{}
};

static struct kunit_suite parser_suite = {
	.name = "nvmet-fast-tcp-parser",
	.init = make_stream,
	.exit = destroy_stream,
	.test_cases = parser_cases,
};

kunit_test_suite(parser_suite);

MODULE_DESCRIPTION("KUnit tests for the NVMe/TCP parser");
MODULE_LICENSE("GPL");
