// SPDX-License-Identifier: GPL-2.0
/*
 * TLS pre-shared keys: whose key a connection has used (TCP 1.0, 3.6.1.3), and the keys that secure
 * concatenation generates (Base 2.1, 8.3.4.5.9).
 */
#include <compat/auth.h>
#include <linux/key.h>
#include <linux/slab.h>

#include "host.h"

/* The most generated keys for one host. A key is needed only while a controller connects. */
#define MAX_GENERATED		1024

/*
 * Offsets in a key's identity, which starts with "NVMe", the version, R for retained or G for
 * generated, two digits for the hash, and a space.
 */
#define IDENTITY_VERSION	4
#define IDENTITY_KIND		5
#define IDENTITY_NAMES		9

struct generated_psk {
	struct list_head node;
	struct key *key;
};

/*
 * Why a TLS key is not this host's for this subsystem, or NULL. Without @subsysnqn any will do.
 * Its identity ends with the two NQNs and, from version 1 on, a digest.
 */
const char *nvf_psk_mismatch(struct key *psk, const char *hostnqn, const char *subsysnqn)
{
	const char *identity = psk->description, *rest, *end;
	size_t len;

	if (key_validate(psk))
		return "the TLS key has expired or was revoked";
	if (strlen(identity) < IDENTITY_NAMES || !str_has_prefix(identity, "NVMe") ||
	    identity[IDENTITY_NAMES - 1] != ' ')
		return "the TLS key's identity is not of NVMe's form";
	rest = identity + IDENTITY_NAMES;
	len = str_has_prefix(rest, hostnqn);
	if (!len || rest[len] != ' ')
		return "the TLS key is another host's";
	if (!subsysnqn)
		return NULL;
	rest += len + 1;
	end = identity[IDENTITY_VERSION] == '0' ? rest + strlen(rest) : strrchr(rest, ' ');
	if (!end || end - rest != strlen(subsysnqn) || !str_has_prefix(rest, subsysnqn))
		return "the TLS key is for another subsystem";
	return NULL;
}

bool nvf_psk_is_transient(struct key *psk)
{
	return key_validate(psk) == -EKEYEXPIRED ||
	       (strlen(psk->description) > IDENTITY_KIND && psk->description[IDENTITY_KIND] == 'G');
}
EXPORT_SYMBOL_GPL(nvf_psk_is_transient);

/* Whether the operator has deleted a key that a Connect accepted. */
bool nvf_psk_deleted(struct key *psk)
{
	return key_validate(psk) && !nvf_psk_is_transient(psk);
}

/*
 * An initiator on this machine replaces our key in the keyring with its own copy. So keys are
 * compared by their identities, which end with a digest of the key.
 */
static bool same_psk(const struct generated_psk *generated, const struct key *psk)
{
	return !strcmp(generated->key->description, psk->description);
}

/* Whether the host got @psk by authenticating here, with the key that it has now. */
bool nvf_psk_generated_for(const struct nvf_host *host, const struct key *psk)
{
	struct generated_psk *generated;

	lockdep_assert_held(&nvf_config_lock);
	list_for_each_entry(generated, &host->generated_psks, node)
		if (same_psk(generated, psk))
			return true;
	return false;
}

static void free_generated(struct generated_psk *generated)
{
	key_invalidate(generated->key);
	key_put(generated->key);
	list_del(&generated->node);
	kfree(generated);
}

/* Take a generated key, or if @psk is NULL all of them, out of use for new connections. */
void nvf_psk_invalidate(struct nvf_host *host, const struct key *psk)
{
	struct generated_psk *generated, *next;

	lockdep_assert_held(&nvf_config_lock);
	list_for_each_entry_safe(generated, next, &host->generated_psks, node)
		if (!psk || same_psk(generated, psk))
			free_generated(generated);
}

/* Secure concatenation: put the key that a transaction yields where tlshd finds it. */
int nvf_psk_generate(struct nvf_host *host, const char *subsysnqn, const struct nvf_dhchap *chap,
		     const u8 *session_key)
{
	struct generated_psk *generated, *next;
	unsigned int kept = 0;
	struct key *key;

	lockdep_assert_held(&nvf_config_lock);
	list_for_each_entry_safe(generated, next, &host->generated_psks, node)
		if (key_validate(generated->key) || ++kept >= MAX_GENERATED)
			free_generated(generated);

	generated = kmalloc(sizeof(*generated), GFP_KERNEL);
	if (!generated)
		return -ENOMEM;
	key = compat_nvme_concat_psk(chap->hash, chap->hash_len, session_key, chap->challenge,
				     chap->host_challenge, host->nqn, subsysnqn);
	if (IS_ERR(key)) {
		kfree(generated);
		return PTR_ERR(key);
	}
	generated->key = key;
	list_add(&generated->node, &host->generated_psks);
	return 0;
}
