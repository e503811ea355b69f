/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the operator configures: hosts, subsystems, namespaces and ports.
 * Each lives as long as its configfs item, on which queues and controllers
 * hold references.
 */
#ifndef _NVF_CONFIG_H
#define _NVF_CONFIG_H

#include <blkfast/event.h>
#include <blkfast/item.h>
#include <linux/configfs.h>
#include <linux/percpu-refcount.h>
#include <linux/xarray.h>
#include <nvmet-fast/transport.h>

#define NVF_MAX_ANA_GROUP	128
#define NVF_MAX_DISCOVERY_CTRLS	4096
#define NVF_SERIAL_LEN		20
#define NVF_MODEL_LEN		40
#define NVF_FIRMWARE_LEN	8
#define NVF_UNSET		0xff	/* trtype, adrfam */
#define NVF_AUTOMATIC		(-1)	/* port parameters */
#define NVF_MAX_KEY_LEN		103	/* "DHHC-1:00:", 68 bytes in base 64, ":" */

/* How long a queue has for Connect, and then for each step of authentication. */
#define NVF_CONNECT_PATIENCE	(30 * HZ)

/* The attributes in limits/. None is ever 0. */
enum nvf_quota {
	NVF_UNADMITTED_CONNECTIONS,
	NVF_UNADMITTED_PER_ADDRESS,
	NVF_HOST_CONTROLLERS,
	NVF_HOST_QUEUES,
	NVF_HOST_BUFFER_BYTES,
	NVF_NR_QUOTAS
};

extern atomic64_t nvf_quotas[NVF_NR_QUOTAS];

static inline u64 nvf_quota(enum nvf_quota quota)
{
	return atomic64_read(&nvf_quotas[quota]);
}

struct nvf_host {
	struct config_group group;
	struct list_head node;
	char nqn[NVMF_NQN_SIZE + 1];
	struct nvf_host_key {
		char text[NVF_MAX_KEY_LEN + 1];
		bool botched;		/* the last write was refused, so the host must be too */
	} key, ctrl_key;
	u8 hash;
	u8 dhgroup;
	struct list_head generated_psks;	/* by secure concatenation, newest first */
};

struct nvf_allowed_host {
	struct list_head node;
	struct nvf_host *host;
};

/* Stored, so that saved configurations restore, but it cannot be enabled. */
struct nvf_passthru {
	struct config_group group;
	char *device_path;
	u32 admin_timeout;
	u32 io_timeout;
	u32 clear_ids;
};

struct nvf_subsys {
	/* Read by pollers. */
	struct xarray namespaces;	/* the enabled ones; RCU */
	struct nvf_fence_list *fences;
	DECLARE_BITMAP(nsids_in_use, NVF_MAX_NSID + 1);	/* enabled or not */
	bool discovery;

	char nqn[NVMF_NQN_SIZE + 1];
	struct list_head node;
	struct list_head ns_configs;
	struct list_head links;
	struct list_head allowed_hosts;
	struct xarray ctrls;
	u32 next_cntlid;
	bool allow_any_host;
	u16 cntlid_min;
	u16 cntlid_max;
	u16 qid_max;
	u16 vendor_id;
	u16 subsys_vendor_id;

	bool identity_seen;		/* by a host; the next five no longer change */
	u32 version;
	u32 ieee_oui;
	char serial[NVF_SERIAL_LEN + 1];
	char model[NVF_MODEL_LEN + 1];
	char firmware[NVF_FIRMWARE_LEN + 1];

	struct config_group group;
	struct config_group namespaces_group;
	struct config_group allowed_hosts_group;
	struct nvf_passthru passthru;
};

/* A namespace as configured. */
struct nvf_ns_config {
	struct nvf_subsys *subsys;
	u32 nsid;
	/* Under nvf_config_lock. The last two, and the path, change under both locks. */
	struct list_head node;
	struct nvf_resv *resv;
	bool masked;			/* only @hosts see it */
	char *hosts;			/* NQNs, each with a newline; or NULL */
	/* Its lock covers the rest, and is taken before nvf_config_lock. */
	struct blkfast_item item;
	uuid_t uuid;
	uuid_t nguid;
	u32 ana_group;
	bool reservations;
	struct nvf_ns *enabled;
	struct nvf_ns *last;		/* the one disabled last, with a reference to its memory */
};

/* A namespace as served. Commands hold @ref while they execute. */
struct nvf_ns {
	struct percpu_ref ref;
	struct blkfast_volume *volume;
	u32 nsid;
	u32 ana_group;
	u32 identity;			/* a hash of the ids and the path; odd */
	struct nvf_resv *resv;		/* or NULL; its configuration's, valid until disabled */
	atomic_t nr_awaited;		/* what Preempt and Abort is waiting for */
	uuid_t uuid;
	uuid_t nguid;
	struct nvf_subsys *subsys;
	struct work_struct close_work;
	struct completion closed;	/* it has drained, and its device is free */
	refcount_t memory;
};

/* What ports and referrals share. The address is frozen while @enabled. */
struct nvf_endpoint {
	struct config_group group;
	struct nvf_address address;
	u16 portid;
	bool enabled;
};

struct nvf_referral {
	struct nvf_endpoint endpoint;
	struct nvf_port *port;
	struct list_head node;
};

struct nvf_ana_group {
	struct config_group group;
	struct nvf_port *port;
	u32 id;
};

struct nvf_port {
	u8 ana_state[NVF_MAX_ANA_GROUP + 1];	/* read by pollers */
	DECLARE_BITMAP(ana_groups, NVF_MAX_ANA_GROUP + 1);

	struct nvf_endpoint endpoint;
	int inline_data_size;
	int max_queue_size;
	int mdts;
	struct list_head links;
	struct list_head referrals;

	/* While it listens, which is while it has links. */
	const struct nvf_transport *transport;
	void *listener;
	struct nvf_limits limits;

	spinlock_t queues_lock;		/* covers the list */
	struct list_head queues;
	atomic_t nr_queues;		/* also those that have left the list to be freed */

	struct config_group subsystems_group;
	struct config_group referrals_group;
	struct config_group ana_groups_group;
	struct nvf_ana_group default_ana_group;
};

struct nvf_link {
	struct nvf_port *port;
	struct nvf_subsys *subsys;
	struct list_head port_node;
	struct list_head subsys_node;
};

/*
 * Covers everything above that names no other lock, and the lists below. It is
 * never held across a wait for a disk or a peer, and pollers never take it.
 * Order: blkfast_item.lock, this, nvf_ctrl.lock, nvf_fence_list.lock.
 */
extern struct mutex nvf_config_lock;
extern struct list_head nvf_subsystems;
extern struct list_head nvf_hosts;
extern struct nvf_subsys nvf_discovery;

/* Admin commands, and the freeing of queues and namespaces. */
extern struct workqueue_struct *nvf_wq;
/* Reservation commands. A host may have very many, and must not crowd out the above. */
extern struct workqueue_struct *nvf_resv_wq;
extern struct wait_queue_head nvf_queue_freed;

/* subsys.c */
void nvf_subsys_init(struct nvf_subsys *subsys, const char *nqn);
bool nvf_nqn_valid(const char *nqn);
bool nvf_is_discovery_nqn(const char *nqn);
struct nvf_subsys *nvf_subsys_find(const char *nqn);
bool nvf_subsys_admits(const struct nvf_subsys *subsys, const char *hostnqn);
void nvf_subsys_get(struct nvf_subsys *subsys);
void nvf_subsys_put(struct nvf_subsys *subsys);

/* namespace.c */
int nvf_ns_enable(struct nvf_ns_config *config);
void nvf_ns_disable(struct nvf_ns_config *config);
void nvf_ns_put(struct nvf_ns *ns);
void nvf_ns_revalidate(struct nvf_ns *ns);

/* port.c */
void nvf_port_event(const struct nvf_port *port, const char *peer, enum blkfast_event_type type,
		    const char *subsysnqn, const char *hostnqn, const char *reason);
struct nvf_link *nvf_port_find_link(const struct nvf_port *port, const struct nvf_subsys *subsys);
int nvf_port_link(struct nvf_port *port, struct nvf_subsys *subsys);
void nvf_port_unlink(struct nvf_port *port, struct nvf_subsys *subsys);

static inline struct config_item *nvf_port_item(struct nvf_port *port)
{
	return &port->endpoint.group.cg_item;
}

#endif
