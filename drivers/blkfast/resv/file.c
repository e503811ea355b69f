// SPDX-License-Identifier: GPL-2.0
/*
 * Saving and loading reservations.
 *
 * A state is kept in two files, which are overwritten and synced one after the other. A loss of
 * power can therefore spoil only one, and the other has the old state or the new. Once a change has
 * been acknowledged both have it, so later damage to one cannot bring back an older state.
 */
#include <compat/fs.h>
#include <linux/crc32c.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "engine.h"
#include "file.h"

#define MAGIC		"BLKFRESV"
#define FORMAT_VERSION	1
#define MAX_FILE_SIZE	SZ_1M

struct saved_registrant {
	__le64 key;
	struct blkfast_initiator initiator;
};

/* The fields up to @version mean the same in every version. The file may be longer than @size. */
struct saved_state {
	char magic[8] __nonstring;
	__le32 crc;			/* CRC-32C of the rest */
	__le32 size;
	__le32 version;
	__le32 generation;
	__le64 sequence;
	__le64 instance;		/* of the module that wrote it */
	__le16 nr_registrants;
	__le16 holder;
	u8 type;
	u8 persistent;
	u8 reserved[2];
	struct saved_registrant registrants[];
};

static_assert(sizeof(struct saved_state) == 48 && sizeof(struct saved_registrant) == 256);

static DEFINE_MUTEX(open_files_lock);	/* covers the list, and changes of @instance */
static LIST_HEAD(open_files);		/* oldest first */

/*
 * It differs at each load of the module, which is a power cycle to initiators, unless a reload sets
 * it to the previous one. It is fixed while any file is open.
 */
static u64 instance;

u64 blkfast_resv_instance(void)
{
	guard(mutex)(&open_files_lock);
	return instance;
}

int blkfast_resv_set_instance(u64 number)
{
	guard(mutex)(&open_files_lock);
	if (number == instance)
		return 0;
	if (!list_empty(&open_files))
		return -EBUSY;
	instance = number;
	return 0;
}

static __le32 checksum(const struct saved_state *saved, size_t size)
{
	const size_t start = offsetofend(struct saved_state, crc);

	return cpu_to_le32(~crc32c(~0, (const void *)saved + start, size - start));
}

static int sync_dir(const struct path *path)
{
	struct file *dir = dentry_open(path, O_RDONLY | O_DIRECTORY, current_cred());
	int ret;

	if (IS_ERR(dir))
		return PTR_ERR(dir);
	ret = vfs_fsync(dir, 0);
	__fput_sync(dir);
	/* A file system whose directories have no fsync makes their entries durable by itself. */
	return ret == -EINVAL ? 0 : ret;
}

static int make_dir(const char *parent, const char *name, umode_t mode)
{
	struct path path;
	int ret;

	ret = compat_mkdir(name, mode);
	if (ret)
		return ret == -EEXIST ? 0 : ret;
	ret = kern_path(parent, LOOKUP_FOLLOW | LOOKUP_DIRECTORY, &path);
	if (ret)
		return ret;
	ret = sync_dir(&path);
	path_put(&path);
	return ret;
}

static int find_dir(const char *name, struct path *dir)
{
	return kern_path(name, LOOKUP_FOLLOW | LOOKUP_DIRECTORY, dir);
}

/* A disk must still be served if the directory cannot be made, since it then has no state. */
static int find_default_dir(struct path *dir)
{
	int ret = find_dir(BLKFAST_RESV_DIR, dir);

	if (ret != -ENOENT)
		return ret;
	ret = make_dir("/var/lib", "/var/lib/nvmet-fast", 0755) ?:
	      make_dir("/var/lib/nvmet-fast", BLKFAST_RESV_DIR, 0700);
	if (ret == -ENOMEM || ret == -EINTR)
		return ret;
	ret = find_dir(BLKFAST_RESV_DIR, dir);
	return ret == -ENOENT ? 0 : ret;
}

/*
 * The directory is looked up here, in the operator's mount namespace, and is kept. So a state is
 * never saved to the mount point of a file system that has gone.
 */
struct blkfast_resv_file *blkfast_resv_file_open(const struct blkfast_resv_location *location,
						 const char **why)
{
	struct blkfast_resv_file *file __free(kfree) = kzalloc(sizeof(*file), GFP_KERNEL);
	int ret;

	*why = "out of memory";
	if (!file)
		return ERR_PTR(-ENOMEM);
	file->local = !location->dir;
	strscpy(file->id, location->id);
	ret = file->local ? find_default_dir(&file->dir) : find_dir(location->dir, &file->dir);
	*why = "the directory for reservations cannot be found";
	if (ret)
		return ERR_PTR(ret);
	guard(mutex)(&open_files_lock);
	list_add_tail(&file->open_node, &open_files);
	return no_free_ptr(file);
}

void blkfast_resv_file_free(struct blkfast_resv_file *file)
{
	scoped_guard(mutex, &open_files_lock)
		list_del(&file->open_node);
	path_put(&file->dir);
	kfree(file);
}

/* If two disks have been given one name, the second must not overwrite the first one's state. */
static bool is_another_disks(const struct blkfast_resv_file *file)
{
	const struct blkfast_resv_file *first;

	guard(mutex)(&open_files_lock);
	list_for_each_entry(first, &open_files, open_node)
		if (blkfast_resv_same_file(first, file))
			return first != file;
	return false;
}

static struct file *open_copy(const struct blkfast_resv_file *file, int copy, int flags)
{
	char name[sizeof(file->id) + 2];
	struct file *opened;

	if (!file->dir.dentry)
		return ERR_PTR(-ENOENT);
	snprintf(name, sizeof(name), "%s.%c", file->id, '0' + copy);
	/* O_NONBLOCK keeps a FIFO of this name from blocking the open. */
	opened = file_open_root(&file->dir, name, flags | O_NOFOLLOW | O_NONBLOCK | O_LARGEFILE,
				flags & O_CREAT ? 0600 : 0);
	if (IS_ERR(opened) || S_ISREG(file_inode(opened)->i_mode))
		return opened;
	__fput_sync(opened);
	return ERR_PTR(-EINVAL);
}

static int read_exactly(struct file *file, void *to, size_t size)
{
	loff_t position = 0;
	ssize_t ret = kernel_read(file, to, size, &position);

	if (ret < 0)
		return ret;
	return ret == size ? 0 : -EUCLEAN;
}

static bool is_consistent(const struct saved_state *saved)
{
	u16 count = le16_to_cpu(saved->nr_registrants), holder = le16_to_cpu(saved->holder);

	if (!saved->sequence || count > BLKFAST_MAX_REGISTRANTS ||
	    le32_to_cpu(saved->size) != struct_size(saved, registrants, count) ||
	    saved->type >= BLKFAST_RESV_VOLATILE || (saved->type && !count))
		return false;
	for (unsigned int i = 0; i < count; i++) {
		const struct blkfast_initiator *initiator = &saved->registrants[i].initiator;

		if (initiator->frontend[sizeof(initiator->frontend) - 1] ||
		    initiator->name[sizeof(initiator->name) - 1])
			return false;
	}
	if (!saved->type || blkfast_resv_held_by_all(saved->type))
		return holder == BLKFAST_NO_HOLDER;
	return holder < count;
}

static struct saved_state *read_state(struct file *file)
{
	struct saved_state header;
	size_t size;
	int ret;

	ret = read_exactly(file, &header, sizeof(header));
	if (ret)
		return ERR_PTR(ret);
	size = le32_to_cpu(header.size);
	if (memcmp(header.magic, MAGIC, sizeof(header.magic)) || size < sizeof(header) ||
	    size > MAX_FILE_SIZE)
		return ERR_PTR(-EUCLEAN);

	struct saved_state *saved __free(kvfree) = kvmalloc(size, GFP_KERNEL);

	ret = saved ? read_exactly(file, saved, size) : -ENOMEM;
	if (ret)
		return ERR_PTR(ret);
	if (saved->size != header.size || saved->crc != checksum(saved, size))
		return ERR_PTR(-EUCLEAN);
	if (le32_to_cpu(saved->version) != FORMAT_VERSION)
		return ERR_PTR(-EPROTO);
	return is_consistent(saved) ? no_free_ptr(saved) : ERR_PTR(-EUCLEAN);
}

/* Returns 0 with *@saved set, -ENOENT, -EUCLEAN if the copy is damaged, or another errno. */
static int read_copy(struct blkfast_resv_file *file, int copy, struct saved_state **saved)
{
	struct file *opened = open_copy(file, copy, O_RDONLY);
	struct saved_state *result;

	file->sequences[copy] = 0;
	if (IS_ERR(opened))
		return PTR_ERR(opened);
	result = read_state(opened);
	__fput_sync(opened);
	if (IS_ERR(result))
		return PTR_ERR(result);
	file->sequences[copy] = le64_to_cpu(result->sequence);
	*saved = result;
	return 0;
}

static struct blkfast_resv_state *decode(const struct saved_state *saved)
{
	u16 count = le16_to_cpu(saved->nr_registrants);
	struct blkfast_resv_state *state;

	state = kvzalloc(struct_size(state, registrants, count), GFP_KERNEL);
	if (!state)
		return NULL;
	state->generation = le32_to_cpu(saved->generation);
	state->type = saved->type;
	state->persistent = saved->persistent;
	state->holder = le16_to_cpu(saved->holder);
	state->nr_registrants = count;
	for (unsigned int i = 0; i < count; i++) {
		state->registrants[i].key = le64_to_cpu(saved->registrants[i].key);
		state->registrants[i].initiator = saved->registrants[i].initiator;
	}
	return state;
}

/*
 * What was not to persist is dropped after a restart. A directory that the operator has named may
 * be shared with another machine, and moving a disk there is no loss of power to its initiators.
 */
static bool has_lapsed(const struct blkfast_resv_file *file, const struct saved_state *saved)
{
	return file->local && !saved->persistent && le64_to_cpu(saved->instance) != instance;
}

static const char *load_failure(int error)
{
	switch (error) {
	case -EUCLEAN:
		return "the saved reservations are damaged";
	case -EPROTO:
		return "the saved reservations are in a format of a later version";
	case -ENOMEM:
		return "out of memory";
	default:
		return "the saved reservations cannot be read";
	}
}

static int read_copies(struct blkfast_resv_file *file, struct saved_state **first,
		       struct saved_state **second)
{
	const int errors[] = { read_copy(file, 0, first), read_copy(file, 1, second) };

	for (int copy = 0; copy < BLKFAST_RESV_COPIES; copy++) {
		bool has_spare = errors[copy] == -EIO && !errors[!copy];

		if (errors[copy] && errors[copy] != -ENOENT && errors[copy] != -EUCLEAN &&
		    !has_spare)
			return errors[copy];
	}
	/* The second copy is made only after the first, so without it no save has ever finished. */
	return errors[0] && errors[1] == -EUCLEAN ? -EUCLEAN : 0;
}

/* Returns the saved state, which is empty if there is none, for kvfree(); or an ERR_PTR(). */
struct blkfast_resv_state *blkfast_resv_file_load(struct blkfast_resv_file *file, const char **why)
{
	struct saved_state *first __free(kvfree) = NULL;
	struct saved_state *second __free(kvfree) = NULL;
	int ret = read_copies(file, &first, &second);
	const struct saved_state *newest;
	struct blkfast_resv_state *state;

	*why = load_failure(ret ?: -ENOMEM);
	if (ret)
		return ERR_PTR(ret);
	newest = file->sequences[1] > file->sequences[0] ? second : first;
	if (newest && !has_lapsed(file, newest))
		state = decode(newest);
	else
		state = blkfast_resv_copy(&blkfast_resv_empty);
	return state ?: ERR_PTR(-ENOMEM);
}

static struct saved_state *encode(const struct blkfast_resv_state *state, u64 sequence)
{
	size_t size = struct_size_t(struct saved_state, registrants, state->nr_registrants);
	struct saved_state *saved = kvzalloc(size, GFP_KERNEL);

	if (!saved)
		return NULL;
	memcpy(saved->magic, MAGIC, sizeof(saved->magic));
	saved->size = cpu_to_le32(size);
	saved->version = cpu_to_le32(FORMAT_VERSION);
	saved->generation = cpu_to_le32(state->generation);
	saved->sequence = cpu_to_le64(sequence);
	saved->instance = cpu_to_le64(instance);
	saved->nr_registrants = cpu_to_le16(state->nr_registrants);
	saved->holder = cpu_to_le16(state->holder);
	saved->type = state->type;
	saved->persistent = state->persistent;
	for (unsigned int i = 0; i < state->nr_registrants; i++) {
		saved->registrants[i].key = cpu_to_le64(state->registrants[i].key);
		saved->registrants[i].initiator = state->registrants[i].initiator;
	}
	saved->crc = checksum(saved, size);
	return saved;
}

/* The copy is not truncated, so that preempting needs no new blocks on a full file system. */
static int write_copy(struct blkfast_resv_file *file, int copy, const struct saved_state *saved)
{
	size_t size = le32_to_cpu(saved->size);
	loff_t position = 0;
	struct file *opened;
	ssize_t ret;

	if (file->sequences[copy] == le64_to_cpu(saved->sequence))
		return 0;
	opened = open_copy(file, copy, O_WRONLY | O_CREAT);
	if (IS_ERR(opened))
		return PTR_ERR(opened);
	/* Without this, a write to a network file system could fail with -EAGAIN. */
	opened->f_flags &= ~O_NONBLOCK;

	bool may_be_new = !file->sequences[copy] || opened->f_mode & FMODE_CREATED;

	file->sequences[copy] = 0;
	ret = kernel_write(opened, saved, size, &position);
	if (ret >= 0)
		ret = ret == size ? vfs_fsync(opened, 0) : -ENOSPC;
	__fput_sync(opened);
	if (!ret && may_be_new)
		ret = sync_dir(&file->dir);
	if (!ret)
		file->sequences[copy] = le64_to_cpu(saved->sequence);
	return ret;
}

/* Make both copies hold the state with this sequence number. */
int blkfast_resv_file_save(struct blkfast_resv_file *file, const struct blkfast_resv_state *state,
			   u64 sequence)
{
	/* The better copy is written last, so that there is a good one at every moment. */
	int last = file->sequences[1] >= file->sequences[0];
	int ret;

	if (file->sequences[0] == sequence && file->sequences[1] == sequence)
		return 0;

	struct saved_state *saved __free(kvfree) = encode(state, sequence);

	if (!saved)
		return -ENOMEM;
	if (is_another_disks(file)) {
		pr_err_ratelimited("two disks keep their reservations in %s\n", file->id);
		return -EBUSY;
	}
	ret = write_copy(file, !last, saved);
	/* Even a damaged copy is better than one with a change that was reported to have failed. */
	if (!ret || (file->rejected && file->sequences[last] == file->rejected))
		ret = write_copy(file, last, saved) ?: ret;
	if (ret)
		pr_err_ratelimited("the reservations of %s cannot be saved: %pe\n", file->id,
				   ERR_PTR(ret));
	return ret;
}
