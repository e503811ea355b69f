/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _BLKFAST_RESV_FILE_H
#define _BLKFAST_RESV_FILE_H

#include <blkfast/reservation.h>
#include <linux/path.h>

#define BLKFAST_RESV_DIR	"/var/lib/nvmet-fast/reservations"
#define BLKFAST_RESV_ID_LEN	128
#define BLKFAST_RESV_COPIES	2

/* Where an export keeps its disk's reservations. */
struct blkfast_resv_location {
	const char *dir;		/* NULL for BLKFAST_RESV_DIR */
	char id[BLKFAST_RESV_ID_LEN + 1];
	char why[384];			/* after a failure, its cause and the file's name */
};

/* The copies of one saved state. Its disk's change lock covers it. */
struct blkfast_resv_file {
	struct list_head node;
	struct list_head open_node;
	unsigned int nr_volumes;
	struct path dir;		/* empty if the default directory cannot be made */
	bool local;			/* it is in the default directory */
	char id[BLKFAST_RESV_ID_LEN + 1];
	u64 sequences[BLKFAST_RESV_COPIES];	/* of what each copy holds; 0 if that is unknown */
	u64 rejected;			/* the sequence number of the last change that failed */
};

u64 blkfast_resv_instance(void);
int blkfast_resv_set_instance(u64 number);
struct blkfast_resv_file *blkfast_resv_file_open(const struct blkfast_resv_location *location,
						 const char **why);
void blkfast_resv_file_free(struct blkfast_resv_file *file);
struct blkfast_resv_state *blkfast_resv_file_load(struct blkfast_resv_file *file, const char **why);
int blkfast_resv_file_save(struct blkfast_resv_file *file, const struct blkfast_resv_state *state,
			   u64 sequence);

static inline bool blkfast_resv_same_file(const struct blkfast_resv_file *a,
					  const struct blkfast_resv_file *b)
{
	return a->dir.dentry == b->dir.dentry && !strcmp(a->id, b->id);
}

/* The sequence number of the newest state that the file holds, or 0. */
static inline u64 blkfast_resv_file_sequence(const struct blkfast_resv_file *file)
{
	return max(file->sequences[0], file->sequences[1]);
}

#endif
