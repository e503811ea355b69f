// SPDX-License-Identifier: GPL-2.0
/* Parsing what is written to attributes, and the names of new folders. */
#include <linux/ctype.h>
#include <linux/seq_buf.h>
#include <linux/slab.h>

#include "configfs.h"

int nvf_parse_bool(struct config_item *item, const char *attr, const char *page, bool *value)
{
	if (kstrtobool(page, value))
		return blkfast_refuse(item, -EINVAL, "%s must be 0 or 1", attr);
	return 0;
}

int nvf_parse_u32(struct config_item *item, const char *attr, const char *page, u32 min, u32 max,
		  u32 *value)
{
	u32 parsed;

	if (kstrtou32(page, 0, &parsed) || parsed < min || parsed > max)
		return blkfast_refuse(item, -EINVAL, "%s must be a number from %u to %u", attr, min,
				      max);
	*value = parsed;
	return 0;
}

/* One line of printable ASCII. @text has room for @max_len and a NUL, and changes on success. */
int nvf_parse_text(struct config_item *item, const char *attr, const char *page, size_t min_len,
		   size_t max_len, char *text)
{
	size_t len = 0;

	while (isascii(page[len]) && isprint(page[len]))
		len++;
	if (len < min_len || len > max_len || !sysfs_streq(page + len, ""))
		return blkfast_refuse(item, -EINVAL,
				      "%s must be %zu to %zu printable ASCII characters",
				      attr, min_len, max_len);
	memcpy(text, page, len);
	text[len] = '\0';
	return 0;
}

int nvf_parse_choice(struct config_item *item, const char *attr, const char *page,
		     const struct nvf_choice *choices, u8 *value)
{
	DECLARE_SEQ_BUF(names, 128);

	for (const struct nvf_choice *choice = choices; choice->name; choice++) {
		if (sysfs_streq(page, choice->name)) {
			*value = choice->value;
			return 0;
		}
		seq_buf_printf(&names, "%s%s", choice == choices ? "" : ", ", choice->name);
	}
	return blkfast_refuse(item, -EINVAL, "%s must be one of: %s", attr, seq_buf_str(&names));
}

ssize_t nvf_show_choice(char *page, const struct nvf_choice *choices, u8 value)
{
	while (choices->name && choices->value != value)
		choices++;
	return sprintf(page, "%s\n", choices->name ?: "");
}

/* Plain decimal only, so that no two folders have one number. */
int nvf_parse_id(struct config_group *parent, const char *name, u32 min, u32 max, u32 *id)
{
	char canonical[sizeof("4294967295")];

	if (!kstrtou32(name, 10, id) && *id >= min && *id <= max) {
		sprintf(canonical, "%u", *id);
		if (!strcmp(name, canonical))
			return 0;
	}
	return blkfast_refuse(&parent->cg_item, -EINVAL,
			      "a name here must be a decimal number from %u to %u", min, max);
}

int nvf_check_name(struct config_group *parent, const char *name)
{
	if (nvf_nqn_valid(name))
		return 0;
	return blkfast_refuse(&parent->cg_item, -EINVAL,
			      "a name here must have at most %d bytes and no control characters",
			      NVMF_NQN_SIZE);
}

/* Make *@line a copy of the page's first line, or NULL if that is empty. */
int nvf_replace_line(char **line, const char *page)
{
	size_t len = strcspn(page, "\n");
	char *copy = len ? kmemdup_nul(page, len, GFP_KERNEL) : NULL;

	if (len && !copy)
		return -ENOMEM;
	kfree(*line);
	*line = copy;
	return 0;
}

ssize_t nvf_show_zero(struct config_item *item, char *page)
{
	return sprintf(page, "0\n");
}

ssize_t nvf_store_unsupported(struct config_item *item, const char *feature, const char *page,
			      size_t len)
{
	bool on = false;
	int ret = kstrtobool(page, &on);

	if (ret || on)
		return blkfast_refuse(item, ret ?: -EOPNOTSUPP, "%s is not supported", feature);
	return len;
}
