/* SPDX-License-Identifier: GPL-2.0 */
/* Events for the kernel's log and for netlink listeners. Both functions sleep. */
#ifndef _BLKFAST_EVENT_H
#define _BLKFAST_EVENT_H

#include <linux/compiler.h>
#include <uapi/blkfast.h>

struct config_item;

void blkfast_peer_event(enum blkfast_event_type type, const char *object, const char *host,
			const char *address, const char *reason);

__printf(3, 4)
int blkfast_refuse(struct config_item *item, int error, const char *fmt, ...);

#endif
