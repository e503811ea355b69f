// SPDX-License-Identifier: GPL-2.0
/* "null:SIZE": a volume that reads as zeroes and drops writes. */
#include <linux/blkdev.h>
#include <linux/ctype.h>
#include <linux/slab.h>

#include "backend.h"

#define NULL_BLOCK_SHIFT	12

/* Unlike memparse(), this notices overflow and trailing junk, and knows no octal. */
static int parse_size(const char *text, u64 *size)
{
	static const char units[] = "KMGT";
	size_t digits = strspn(text, "0123456789");
	unsigned int shift = 0;
	char number[24];

	if (text[digits]) {
		const char *unit = strchr(units, toupper(text[digits]));

		if (!unit || text[digits + 1])
			return -EINVAL;
		shift = 10 * (unit - units + 1);
	}
	if (digits >= sizeof(number))
		return -EINVAL;
	strscpy(number, text, digits + 1);
	if (kstrtou64(number, 10, size) || *size > (u64)S64_MAX >> shift)
		return -EINVAL;
	*size <<= shift;
	return 0;
}

static int null_open(struct blkfast_volume *vol, const struct blkfast_volume_config *config,
		     u32 *min_block_size, const char **why)
{
	if (parse_size(config->path + strlen(BLKFAST_NULL_PREFIX), &vol->size)) {
		*why = "the size after null: must be a number of bytes, or end in K, M, G or T";
		return -EINVAL;
	}
	vol->mode = BLKFAST_MODE_NULL;
	vol->block_shift = NULL_BLOCK_SHIFT;
	*min_block_size = SECTOR_SIZE;
	return 0;
}

static void null_submit(struct blkfast_request *req)
{
	if (req->op == BLKFAST_READ && req->buf != blkfast_zeroes)
		blkfast_buf_zero(req->buf, req->len);
	blkfast_request_end(req, 0);
}

const struct blkfast_backend blkfast_null_backend = {
	.open	= null_open,
	.submit	= null_submit,
};
