/* One HTTP exchange on libcurl. It follows no redirect and uses no proxy for loopback. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

/* Takes the body of an event stream as it arrives. False ends the transfer with that error. */
typedef bool StreamSink(Bytes data, void *context, Error **err);

/* Gives the next bytes of a request's body: how many, 0 at its end, or -1 with the error. */
typedef ssize_t BodySource(uint8_t *out, size_t size, void *context, Error **err);

typedef struct Body Body;
/* Pulls the body of a 2xx reply, at its own pace. */
typedef bool BodyReader(Body *body, void *context, Error **err);
/* The next piece, valid until the next call. It is empty once the body has ended whole. */
bool body_read(Body *body, Bytes *piece, Error **err);

typedef struct {
    const char *method;
    const char *url;
    const char *token;
    const json_t *body;
    const char *idempotency_key;
    const char *last_event_id;
    const char *egress_profiles;
    int prefer_wait;    /* seconds, or 0 */
    int64_t patience;   /* how long the server may be silent */
    StreamSink *sink;   /* asks for an event stream; any other reply is collected as usual */
    BodySource *source; /* in place of `body`: a tar, sent in chunks */
    BodyReader *reader;
    void *context; /* of these three */
} Transfer;

typedef struct {
    long status;
    bool sent;     /* the request may have arrived, even if no reply did */
    bool streamed; /* the body went to the sink or the reader */
    Buffer body;
} Reply;

void reply_free(Reply *reply);
#define AUTO_REPLY __attribute__((cleanup(reply_free)))

/* True for a whole reply of any status. Trouble on the way is ERR_UNAVAILABLE. */
bool transfer_run(const Transfer *transfer, Reply *reply, Error **err);
/* For a query's value. The caller frees. */
char *transfer_escape(const char *text);
