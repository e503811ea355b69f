// SPDX-License-Identifier: GPL-2.0
/* Subsystems, and which hosts they admit. */
#include <linux/hex.h>
#include <linux/random.h>
#include <linux/utsname.h>

#include "config.h"

DEFINE_MUTEX(nvf_config_lock);	/* see config.h */
LIST_HEAD(nvf_subsystems);
bool nvf_handing_over;
struct nvf_subsys nvf_discovery = { .discovery = true };

/* The defaults are stock nvmet's, so that a saved configuration means the same to both. */
void nvf_subsys_init(struct nvf_subsys *subsys, const char *nqn)
{
	u8 serial[NVF_SERIAL_LEN / 2];

	xa_init(&subsys->namespaces);
	xa_init(&subsys->slots);
	xa_init_flags(&subsys->ctrls, XA_FLAGS_ALLOC);
	INIT_LIST_HEAD(&subsys->ns_configs);
	INIT_LIST_HEAD(&subsys->links);
	INIT_LIST_HEAD(&subsys->allowed_hosts);
	INIT_LIST_HEAD(&subsys->tls_hosts);
	subsys->cntlid_min = NVME_CNTLID_MIN;
	subsys->cntlid_max = subsys->discovery ? NVF_MAX_DISCOVERY_CTRLS : NVME_CNTLID_MAX;
	subsys->qid_max = subsys->discovery ? 0 : NVF_MAX_QID;
	subsys->version = NVME_VS(2, 1, 0);
	subsys->max_nsid = NVF_MAX_NAMESPACES;
	strscpy(subsys->nqn, nqn);
	strscpy(subsys->model, "Linux");
	strscpy(subsys->firmware, init_utsname()->release);
	get_random_bytes(serial, sizeof(serial));
	bin2hex(subsys->serial, serial, sizeof(serial));
}

/* Names need not be well-formed NQNs, but they must fit, and be safe in a line of a log. */
bool nvf_nqn_valid(const char *nqn)
{
	size_t len = strnlen(nqn, NVMF_NQN_SIZE + 1);

	for (size_t i = 0; i < len; i++)
		if ((u8)nqn[i] < ' ' || nqn[i] == 0x7f)
			return false;
	return len && len <= NVMF_NQN_SIZE;
}

bool nvf_is_discovery_nqn(const char *nqn)
{
	lockdep_assert_held(&nvf_config_lock);
	return !strcmp(nqn, NVME_DISC_SUBSYS_NAME) || !strcmp(nqn, nvf_discovery.nqn);
}

struct nvf_subsys *nvf_subsys_find(const char *nqn)
{
	struct nvf_subsys *subsys;

	if (nvf_is_discovery_nqn(nqn))
		return &nvf_discovery;
	list_for_each_entry(subsys, &nvf_subsystems, node)
		if (!strcmp(nqn, subsys->nqn))
			return subsys;
	return NULL;
}

bool nvf_subsys_allows(const struct nvf_subsys *subsys, const char *hostnqn)
{
	struct nvf_allowed_host *allowed;

	lockdep_assert_held(&nvf_config_lock);
	if (subsys->discovery || subsys->allow_any_host)
		return true;
	list_for_each_entry(allowed, &subsys->allowed_hosts, node)
		if (!strcmp(allowed->host->nqn, hostnqn))
			return true;
	return false;
}

/* The host's entry if it must use TLS, or NULL. */
struct nvf_tls_host *nvf_subsys_tls_host(const struct nvf_subsys *subsys, const char *hostnqn)
{
	struct nvf_tls_host *host;

	lockdep_assert_held(&nvf_config_lock);
	list_for_each_entry(host, &subsys->tls_hosts, node)
		if (!strcmp(host->nqn, hostnqn))
			return host;
	return NULL;
}

void nvf_subsys_get(struct nvf_subsys *subsys)
{
	if (!subsys->discovery)
		config_group_get(&subsys->group);
}

void nvf_subsys_put(struct nvf_subsys *subsys)
{
	if (!subsys->discovery)
		config_group_put(&subsys->group);
}
