/* One side of a relayed connection, in the clear or through TLS. Only legs_wait blocks. */
#pragma once

#include <openssl/types.h>
#include <sys/types.h>

#include "base/buffer.h"

typedef struct {
    int fd; /* -1 until it is connected */
    SSL *tls;
    short awaited;     /* what the calls since the last wait could not do without */
    bool has_ended;    /* nothing more will come */
    bool is_cut_short; /* it ended without the farewell of TLS */
    bool is_broken;
    bool is_hung_up;
} Leg;

/* Bytes on their way to a leg. */
typedef struct {
    Buffer data;
    size_t sent;
} Outbox;

/* Appends what has come, and gives how much. 0 is nothing for now, unless it has ended. */
size_t leg_read(Leg *leg, Buffer *out);
/* Gives how much was taken. Through TLS, the rest must be offered again. */
size_t leg_write(Leg *leg, Bytes data);
/* The same, and empties the outbox once all is sent. */
size_t leg_send(Leg *leg, Outbox *outbox);
/* All of it, unless the leg breaks or the deadline comes. */
bool leg_write_all(Leg *leg, Bytes data, int64_t deadline);
/* Notes a system call's result: what to wait for, or a break. Gives it, or 0. */
size_t leg_note(Leg *leg, ssize_t result, short events);
/* The same for a call of OpenSSL that did not succeed. */
void leg_note_tls(Leg *leg, int result);

/* Tells the peer that nothing more comes, in the way in which `source` was told. */
void leg_end_output(Leg *leg, const Leg *source);
/* Then drops input for a while: closing with some unread could destroy what was last sent. */
void leg_linger(Leg *leg);
/* Resets it at once, also from another thread, and drops what is unsent. It stays open. */
void leg_reset(const Leg *leg);
void leg_close(Leg *leg);

/* Until something awaited may be done. False at the deadline, or if `guest` was reset while nothing
 * was awaited of it. `upstream` may be NULL. */
bool legs_wait(Leg *guest, Leg *upstream, int64_t deadline);
