/* What tells one clone from another. The files lie on a tmpfs of their own and are bound into the
 * root, so renewing them is cheap and needs no room on the disk. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

/* In the initramfs. It holds hostname, hosts, machine-id, resolv.conf and boot_id. */
#define IDENTITY_DIRECTORY "/identity"

bool identity_open(int dir, Error **err);
/* Only where the kernel is the guest's own. Without it, reseeding does nothing. */
bool identity_open_generator(Error **err);
bool identity_reseed(Bytes entropy, Error **err);
/* Sets the host name and draws a new machine id and boot id. */
bool identity_renew(Bytes host_name, Error **err);
