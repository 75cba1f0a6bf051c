/* Which pairs of a VMM and a guest kernel the machines and the snapshots with memory are tied to.
 *
 * A VMM that is not current gains a holder only from another one, which lets go afterwards. So once
 * it has none it never will again, and the launcher is told to remove it. Any thread may call. */
#pragma once

#include "runtime/machine.h"

/* Reads each manifest and each machine's description, once. NULL on failure. */
Pairs *pairs_open(const Runtime *runtime, Error **err);
void pairs_close(Pairs *pairs);

/* `holder` is the id of a machine or a snapshot. Both are safe to repeat. */
void pairs_hold(Pairs *pairs, Id holder, const Hardware *hardware);
void pairs_release(Pairs *pairs, Id holder);
bool pairs_need(Pairs *pairs, const Vmm *vmm);

/* Those of that kind which have a holder, each as {"vmm","kernel","engine"}. */
json_t *pairs_list(Pairs *pairs, EngineKind kind);
