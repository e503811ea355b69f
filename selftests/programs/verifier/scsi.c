// SPDX-License-Identifier: GPL-2.0
/*
 * Most requests are one READ or WRITE. A single block is written by COMPARE AND WRITE instead, and
 * some other writes go to a staging area, from which EXTENDED COPY takes them. The model thus
 * checks those commands as it does any write.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "../virtio-driver/memory.h"
#include "model.h"
#include "scsi.h"

#define INQUIRY			0x12
#define READ_10			0x28
#define WRITE_10		0x2a
#define EXTENDED_COPY		0x83
#define COMPARE_AND_WRITE	0x89
#define FUA			0x08
#define MISCOMPARE		0x0e
#define BUSY			0x08

#define SCRATCH_BYTES		(2 * BLOCK_BYTES)
/* The start of VPD page 83h, up to the end of its first designator. */
#define DESIGNATOR_AT		4
#define DESIGNATOR_BYTES	12

enum stage {
	PLAIN,
	READ_OLD, COMPARE_WRONG, COMPARE_RIGHT,
	STAGE, IDENTIFY, COPY,
};

static enum stage stages[DEPTH];
static uint64_t scratches;

static void put_be(uint8_t *to, unsigned int size, uint64_t value)
{
	for (; size--; value >>= 8)
		to[size] = value;
}

void scsi_begin(const struct request *request)
{
	enum stage *stage = &stages[request->slot];

	if (!scratches)
		scratches = memory_alloc(DEPTH * SCRATCH_BYTES, PAGE_BYTES);
	*stage = PLAIN;
	if (request->writing && request->count == 1)
		*stage = READ_OLD;
	else if (request->writing && request->count <= STAGING_BLOCKS && !(request->serial % 8))
		*stage = STAGE;
}

static void encode_transfer(uint8_t *cdb, bool writing, uint32_t block, uint32_t count)
{
	cdb[0] = writing ? WRITE_10 : READ_10;
	put_be(&cdb[2], 4, block);
	put_be(&cdb[7], 2, count);
}

/* Replace the page that identifies the disk with a parameter list, and return its length. */
static uint32_t encode_copy(const struct request *request, uint8_t *cdb, uint8_t *list)
{
	uint8_t designator[DESIGNATOR_BYTES], *device = &list[16], *segment = &device[32];
	uint32_t bytes = &segment[28] - list;

	memcpy(designator, &list[DESIGNATOR_AT], sizeof(designator));
	memset(list, 0, bytes);
	list[1] = 0x18;		/* it has no id */
	put_be(&list[2], 2, 32);
	put_be(&list[8], 4, 28);
	device[0] = 0xe4;
	memcpy(&device[4], designator, sizeof(designator));
	put_be(&device[29], 3, BLOCK_BYTES);
	segment[0] = 0x02;
	put_be(&segment[2], 2, 24);
	put_be(&segment[10], 2, request->count);
	put_be(&segment[12], 8, request->staging);
	put_be(&segment[20], 8, request->block);
	cdb[0] = EXTENDED_COPY;
	put_be(&cdb[10], 4, bytes);
	return bytes;
}

struct transfer scsi_encode(const struct request *request, uint8_t *cdb)
{
	struct transfer own = { request->data, request->count * BLOCK_BYTES, request->writing };
	uint64_t address = scratches + request->slot * SCRATCH_BYTES;
	uint8_t *scratch = memory_at(address, SCRATCH_BYTES);
	enum stage stage = stages[request->slot];

	switch (stage) {
	case READ_OLD:
		encode_transfer(cdb, false, request->block, 1);
		return (struct transfer) { address, BLOCK_BYTES, false };
	case COMPARE_WRONG:
	case COMPARE_RIGHT:
		/* The second flip undoes the first. If the first wrote, the second fails. */
		scratch[request->serial % BLOCK_BYTES] ^= 1;
		memcpy(&scratch[BLOCK_BYTES], memory_at(request->data, BLOCK_BYTES), BLOCK_BYTES);
		cdb[0] = COMPARE_AND_WRITE;
		put_be(&cdb[2], 8, request->block);
		cdb[13] = 1;
		return (struct transfer) { address, 2 * BLOCK_BYTES, true };
	case STAGE:
		encode_transfer(cdb, true, request->staging, request->count);
		return own;
	case IDENTIFY:
		memcpy(cdb, (uint8_t []) { INQUIRY, 1, 0x83 }, 3);
		cdb[4] = DESIGNATOR_AT + DESIGNATOR_BYTES;
		return (struct transfer) { address, DESIGNATOR_AT + DESIGNATOR_BYTES, false };
	case COPY:
		return (struct transfer) { address, encode_copy(request, cdb, scratch), true };
	case PLAIN:
		break;
	}
	encode_transfer(cdb, request->writing, request->block, request->count);
	cdb[1] = request->durable ? FUA : 0;
	return own;
}

bool scsi_advance(const struct request *request, const struct virtio_scsi_cmd_resp *response,
		  char error[ERROR_SIZE])
{
	bool failed = response->response || response->status || response->resid;
	bool differs = failed && response->sense[2] == MISCOMPARE;
	enum stage stage = stages[request->slot]++;

	/* These commands need memory, and a guest repeats them if there was none. */
	if (response->status == BUSY && stage != PLAIN && stage != READ_OLD && stage != STAGE) {
		stages[request->slot] = stage >= IDENTIFY ? IDENTIFY : READ_OLD;
		return true;
	}
	if (failed && !differs) {
		snprintf(error, ERROR_SIZE, "response %u, status %u, sense %x/%02x/%02x",
			 response->response, response->status, response->sense[2],
			 response->sense[12], response->sense[13]);
		return false;
	}
	if (stage == COMPARE_WRONG ? !differs : differs)
		errx(1, "a comparison with %s data of block %u %s", differs ? "the right" : "wrong",
		     request->block, differs ? "failed" : "succeeded");
	return stage != PLAIN && stage != COMPARE_RIGHT && stage != COPY;
}
