/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the operator configures: hosts, subsystems, namespaces and ports. Each lives as long as its
 * configfs item, on which queues and controllers hold references.
 */
#ifndef _NVF_CONFIG_H
#define _NVF_CONFIG_H

#include <blkfast/event.h>
#include <blkfast/export.h>
#include <linux/configfs.h>
#include <linux/xarray.h>

#include "queue_types.h"

struct net;

#define NVF_FRONTEND		"nvme"	/* in the labels of volumes */
#define NVF_MAX_NSID		(NVME_NSID_ALL - 1)
#define NVF_MAX_NAMESPACES	4096	/* in one subsystem */
#define NVF_MAX_ANA_GROUP	128
/* Offline namespaces are in a group of their own, which is inaccessible on every port. */
#define NVF_OFFLINE_ANA_GROUP	(NVF_MAX_ANA_GROUP + 1)
#define NVF_ANA_GROUP_LIMIT	(NVF_OFFLINE_ANA_GROUP + 1)
#define NVF_MAX_DISCOVERY_CTRLS	4096
#define NVF_SERIAL_LEN		20
#define NVF_MODEL_LEN		40
#define NVF_FIRMWARE_LEN	8
#define NVF_UNSET		0xff	/* for trtype and adrfam */
#define NVF_AUTOMATIC		(-1)	/* for a port's parameters */
#define NVF_MAX_KEY_LEN		103	/* "DHHC-1:00:", 68 bytes in base 64, ":" */

struct nvf_host {
	struct config_group group;
	struct list_head node;
	char nqn[NVMF_NQN_SIZE + 1];
	struct nvf_host_key {
		char text[NVF_MAX_KEY_LEN + 1];
		bool invalid;		/* the last write was refused, so the host is locked out */
	} key, ctrl_key;
	u8 hash;
	u8 dhgroup;
	struct list_head generated_psks;	/* by secure concatenation, newest first */
};

struct nvf_allowed_host {
	struct list_head node;
	struct nvf_host *host;
};

/* A host that may reach its subsystem only with TLS. It need not have a directory in hosts/. */
struct nvf_tls_host {
	struct list_head node;
	char nqn[NVMF_NQN_SIZE + 1];
};

/* Passthrough cannot be enabled. Its settings are stored so that saved configurations restore. */
struct nvf_passthru {
	struct config_group group;
	char *device_path;
	u32 admin_timeout;
	u32 io_timeout;
	u32 clear_ids;
};

struct nvf_subsys {
	/* Read by pollers. */
	struct xarray namespaces;	/* the enabled and offline ones; RCU */
	struct xarray slots;		/* by NSID, that of each namespace, enabled or not; RCU */
	bool discovery;

	char nqn[NVMF_NQN_SIZE + 1];
	struct list_head node;
	struct list_head ns_configs;
	DECLARE_BITMAP(slots_in_use, NVF_MAX_NAMESPACES);
	u16 next_slot;
	u32 max_nsid;			/* never falls, and is at least NVF_MAX_NAMESPACES */
	struct list_head links;
	struct list_head allowed_hosts;
	struct list_head tls_hosts;
	struct xarray ctrls;
	u32 next_cntlid;
	bool allow_any_host;
	bool revocation_deferred;	/* hosts that are no longer admitted stay connected */
	struct delayed_work deferral_work;
	u16 cntlid_min;
	u16 cntlid_max;
	u16 qid_max;
	u16 vendor_id;
	u16 subsys_vendor_id;

	u32 version;
	u32 ieee_oui;
	char serial[NVF_SERIAL_LEN + 1];
	char model[NVF_MODEL_LEN + 1];
	char firmware[NVF_FIRMWARE_LEN + 1];
	/* A host has connected, so the version, OUI, serial, model and firmware cannot change. */
	bool identity_fixed;

	struct config_group group;
	struct config_group namespaces_group;
	struct config_group allowed_hosts_group;
	struct nvf_passthru passthru;
};

/* A namespace as configured. */
struct nvf_ns_config {
	struct nvf_subsys *subsys;
	u32 nsid;
	u16 slot;			/* NSIDs are sparse, so tables are indexed by this */
	/* Under nvf_config_lock. Changing @masked, @hosts or the path also needs @export.lock. */
	struct list_head node;
	struct nvf_ns *ns;		/* the one that is published, or NULL */
	bool masked;			/* only @hosts see it */
	char *hosts;			/* NQNs, each with a newline; or NULL */
	struct blkfast_export export;
	/* Under @export.lock. */
	uuid_t uuid;
	uuid_t nguid;
	u32 ana_group;
};

/* A namespace as hosts see it. Commands hold its volume's reference while they execute. */
struct nvf_ns {
	struct blkfast_volume volume;
	u32 nsid;
	u32 ana_group;
	u16 slot;
	u32 identity;			/* a hash of the ids and the path; never 0 */
	atomic_t nr_aborting;		/* see abort.c */
	uuid_t uuid;
	uuid_t nguid;
	struct nvf_subsys *subsys;
	struct nvf_ns_config *config;	/* while it is published */
	bool withdrawn;			/* it was published, and no longer is */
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
	u8 ana_state[NVF_ANA_GROUP_LIMIT];	/* read by pollers */
	DECLARE_BITMAP(ana_groups, NVF_ANA_GROUP_LIMIT);

	struct nvf_endpoint endpoint;
	int inline_data_size;
	int max_queue_size;
	int mdts;
	bool serve_discovery;		/* it listens without links, and lists all ports */
	struct list_head links;
	struct list_head referrals;

	/* Valid while the port listens, which is while it has links or @serve_discovery. */
	const struct nvf_transport *transport;
	void *listener;
	struct list_head listening_node;
	const struct net *net;		/* only for comparing */
	struct nvf_limits limits;
	bool wildcard;

	spinlock_t queues_lock;		/* covers @queues */
	struct list_head queues;
	atomic_t nr_queues;		/* includes those that have left @queues to be freed */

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
 * Covers every field in this file that names no other lock, and the variables below. It is
 * never held across a wait for a disk or a peer, and pollers never take it.
 * Lock order: blkfast_export.lock, the locks of a disk's reservations, nvf_config_lock,
 * nvf_ctrl.lock, the locks of fences.
 */
extern struct mutex nvf_config_lock;
extern struct list_head nvf_subsystems;
extern struct list_head nvf_hosts;
extern struct list_head nvf_listening_ports;
extern struct nvf_subsys nvf_discovery;
/* Controllers are being saved or restored, so a Connect has to wait. */
extern bool nvf_handing_over;

/* subsys.c */
void nvf_subsys_init(struct nvf_subsys *subsys, const char *nqn);
bool nvf_nqn_valid(const char *nqn);
bool nvf_is_discovery_nqn(const char *nqn);
struct nvf_subsys *nvf_subsys_find(const char *nqn);
bool nvf_subsys_allows(const struct nvf_subsys *subsys, const char *hostnqn);
struct nvf_tls_host *nvf_subsys_tls_host(const struct nvf_subsys *subsys, const char *hostnqn);
void nvf_subsys_get(struct nvf_subsys *subsys);
void nvf_subsys_put(struct nvf_subsys *subsys);

/* namespace.c */
extern const struct blkfast_export_ops nvf_ns_ops;
int nvf_ns_config_add(struct nvf_ns_config *config);
void nvf_ns_config_del(struct nvf_ns_config *config);
void nvf_ns_regroup(struct nvf_ns_config *config, struct nvf_ns *ns);
void nvf_ns_revalidate(struct nvf_ns *ns);

/* port.c */
void nvf_port_event(const struct nvf_port *port, const char *peer, enum blkfast_event_type type,
		    const char *subsysnqn, const char *hostnqn, const char *reason);
struct nvf_link *nvf_port_find_link(const struct nvf_port *port, const struct nvf_subsys *subsys);
int nvf_port_link(struct nvf_port *port, struct nvf_subsys *subsys);
void nvf_port_unlink(struct nvf_port *port, struct nvf_subsys *subsys);
int nvf_port_serve_discovery(struct nvf_port *port, bool serve);

static inline struct nvf_ns *to_ns(struct blkfast_volume *vol)
{
	return container_of(vol, struct nvf_ns, volume);
}

static inline struct config_item *nvf_port_item(struct nvf_port *port)
{
	return &port->endpoint.group.cg_item;
}

#endif
