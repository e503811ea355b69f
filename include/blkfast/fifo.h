/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A singly linked queue with one user at a time. The data path prefers it to a list_head, which
 * writes to both neighbours and, on distributions' kernels, is checked at every change.
 */
#ifndef _BLKFAST_FIFO_H
#define _BLKFAST_FIFO_H

#include <linux/llist.h>

struct blkfast_fifo {
	struct llist_node *first;
	struct llist_node **end;
};

static inline void blkfast_fifo_init(struct blkfast_fifo *fifo)
{
	fifo->first = NULL;
	fifo->end = &fifo->first;
}

static inline void blkfast_fifo_push(struct blkfast_fifo *fifo, struct llist_node *node)
{
	node->next = NULL;
	*fifo->end = node;
	fifo->end = &node->next;
}

/* The queue must not be empty. */
static inline struct llist_node *blkfast_fifo_pop(struct blkfast_fifo *fifo)
{
	struct llist_node *node = fifo->first;

	fifo->first = node->next;
	if (!fifo->first)
		fifo->end = &fifo->first;
	return node;
}

/* Empty the queue. Returns its nodes, with the chain @rest after them. */
static inline struct llist_node *blkfast_fifo_take(struct blkfast_fifo *fifo,
						   struct llist_node *rest)
{
	struct llist_node *all;

	*fifo->end = rest;
	all = fifo->first;
	blkfast_fifo_init(fifo);
	return all;
}

#endif
