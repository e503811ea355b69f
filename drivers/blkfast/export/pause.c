// SPDX-License-Identifier: GPL-2.0
/*
 * Pausing and resuming volumes, which is what the block layer calls freezing a queue.
 *
 * Pollers read a volume's settings with neither a lock nor a barrier. So the settings change only
 * while all its requests take the slow path and are held there. A call on every poller separates
 * the steps: when it returns, no poller acts on what it read before.
 */
#include <linux/delay.h>
#include <linux/sched/signal.h>

#include "../io/backend.h"
#include "../io/hold.h"
#include "../poller/placement.h"
#include "pause.h"

#define PAUSE_RECHECK_MS	4

struct started_count {
	struct blkfast_volume *vol;
	s64 count;
};

/* Call when a reason to hold the volume's requests has ended. */
void blkfast_release_held(struct blkfast_volume *vol)
{
	blkfast_call_pollers(blkfast_resubmit_held, vol);
}

static void count_started(struct blkfast_poller *poller, void *data)
{
	struct started_count *started = data;
	struct blkfast_request *req;

	started->count += blkfast_in_flight(per_cpu_ptr(started->vol->counters, poller->cpu));
	list_for_each_entry(req, &poller->held, flow_node)
		started->count -= req->volume == started->vol;
}

static bool is_idle(struct blkfast_volume *vol)
{
	struct started_count started = { .vol = vol };

	blkfast_call_pollers(count_started, &started);
	return !started.count;
}

/*
 * Hold new requests, and wait for the started ones. Returns 0, -EBUSY if they do not finish in
 * time, or -EINTR. In each case blkfast_resume() must follow.
 */
int blkfast_pause(struct blkfast_volume *vol)
{
	unsigned long deadline = jiffies + BLKFAST_PAUSE_TIMEOUT;

	/* A held request must suit whichever backend it meets, so it must use our buffers. */
	WRITE_ONCE(vol->needs_buffers, true);
	blkfast_call_pollers(NULL, NULL);
	WRITE_ONCE(vol->state, BLKFAST_VOLUME_PAUSED);
	set_bit(BLKFAST_SLOW_HOLDING, &vol->slow_path);
	while (!is_idle(vol)) {
		if (time_after(jiffies, deadline))
			return -EBUSY;
		if (signal_pending(current))
			return -EINTR;
		msleep_interruptible(PAUSE_RECHECK_MS);
	}
	return 0;
}

/* Start the held requests of a volume that was paused or offline, with its present settings. */
void blkfast_resume(struct blkfast_volume *vol)
{
	/* Pairs with blkfast_submit_slow() and blkfast_volume_offline(). */
	smp_store_release(&vol->state, BLKFAST_VOLUME_SERVING);
	if (vol->id)
		blkfast_release_held(vol);
	assign_bit(BLKFAST_SLOW_SETTINGS, &vol->slow_path, vol->qos || vol->slice_size);
	clear_bit(BLKFAST_SLOW_HOLDING, &vol->slow_path);
	WRITE_ONCE(vol->needs_buffers, vol->stable_pages);
}
