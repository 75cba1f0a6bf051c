/* What the host and a guest's agent say to each other. docs/internals.md has the rules.
 *
 * The link is disposable: processes and unacknowledged output live in the agent, every request
 * may be repeated, and output resumes by offset. Snapshots hold old agents, so the numbers here
 * never change meaning; a later version only adds types, or fields at the end of a message. */
#pragma once

#include "base/buffer.h"

enum {
    LINK_VERSION = 1,
    LINK_VSOCK_PORT = 1000, /* one that only root may bind */
    LINK_NONCE_SIZE = 16,
    LINK_ENTROPY_SIZE = 32,
    /* Output that the agent may hold, and so send, beyond the last acknowledged offset. */
    LINK_WINDOW = 1 << 20,
    /* Processes that the agent keeps at once, running or awaiting their release. */
    LINK_PROCESSES_MAX = 256,
    /* The most data in one LINK_OUTPUT, which then fits one frame. */
    LINK_OUTPUT_MAX = 32 << 10,
    /* Channels that a host has open at once. A window is at most LINK_WINDOW. */
    LINK_CHANNELS_MAX = 512,
    LINK_CHANNEL_WINDOW_MIN = 4096,
    /* All fields of one message together. The receiver takes a longer one for damage. */
    LINK_MESSAGE_MAX = 2 << 20,
};

/* Each comment names the fields of LinkMessage that the type carries. */
typedef enum {
    /* From the host. Those with `request` are answered by LINK_DONE. */
    LINK_HELLO = 1,   /* nonce, version */
    LINK_SET_CLOCK,   /* request, time; the agent answers only a non-zero request */
    LINK_RENEW,       /* request, data (entropy), text (host name): a clone's new identity */
    LINK_START,       /* process, offset, time (timeout or 0), user, cwd, argv, env, number
                       * (a LinkInput), size */
    LINK_FOLLOW,      /* process, offset: send its events on this link, output from there */
    LINK_ACKNOWLEDGE, /* process, offset: the host has the output before it */
    LINK_SIGNAL,      /* request, process, number: to the whole tree */
    LINK_RELEASE,     /* process: forget it, and kill it if it still runs */
    LINK_FLUSH,       /* request: write the file system's dirty data to the disk */
    LINK_DETACH_DISK, /* request: unmount the root; only while no process runs */
    LINK_ATTACH_DISK, /* request, offset (the disk's size in bytes): mount the root again */
    LINK_HOLD,        /* request: freeze every command's processes, ahead of a pause or snapshot */
    LINK_PROCEED,     /* request: let them go on; the agent answers only a non-zero request */
    LINK_PRIME,       /* request: a snapshot follows, whose clones will be emulated */
    LINK_OPEN, /* channel, number (a LinkChannelKind), offset (the window), process, user, cwd, data
                */
    LINK_HOST_DATA,  /* channel, offset, number (1 if the stream ends after it), data */
    LINK_HOST_TAKEN, /* channel, offset: the host is done with the bytes before it */
    LINK_CLOSE,      /* channel: forget it */
    LINK_SWEEP,      /* request (unused): close each channel that this connection has not opened */
    LINK_TERMINAL,   /* process, size: resize its terminal, or with 0 hang it up */
    LINK_TRUST,      /* request, data (PEM): certificates for programs to trust */

    /* From the agent. */
    LINK_WELCOME = 64, /* nonce, version */
    LINK_DONE,         /* request, number (an errno, 0 for success), text */
    LINK_STARTED,      /* process, number (pid), user, cwd: as they were resolved */
    LINK_REFUSED,      /* process, number (a LinkRefusal), text: it never ran */
    LINK_OUTPUT,       /* process, offset, number (1 stdout, 2 stderr), data */
    LINK_EXITED,       /* process, offset (the output's end), number (wait status), cause, text */
    LINK_UNKNOWN,      /* process: the answer to a LINK_FOLLOW for one that it does not hold */
    LINK_OPENED,       /* channel, offset (what an input took from earlier channels) */
    LINK_GUEST_DATA,   /* as LINK_HOST_DATA */
    LINK_GUEST_TAKEN,  /* as LINK_HOST_TAKEN */
    LINK_FAILED,       /* channel, number (an errno), text: nothing more will come */
} LinkType;

/* What a channel leads to. */
typedef enum {
    LINK_CHANNEL_PORT = 1,  /* the TCP port in `process`, on the guest's loopback addresses */
    LINK_CHANNEL_INPUT = 2, /* the stdin or terminal of `process`; nothing comes back */
    LINK_CHANNEL_FILES = 3, /* a worker of `user` for the request in `data`; see files.h */
} LinkChannelKind;

typedef enum {
    LINK_INPUT_NONE,
    LINK_INPUT_PIPE,
    LINK_INPUT_TERMINAL,
    /* No input in these two. The first writes to LINK_START_LOG, and is left to itself once it
     * runs: it seems to exit with 0. The exit of the second has that log's end as its text. */
    LINK_INPUT_DETACHED,
    LINK_INPUT_PROBE,
} LinkInput;

#define LINK_START_LOG "/run/berth-start.log"
/* How the text of that refusal starts, for a command and for a file call. */
#define LINK_NO_USER "there is no user "

#define LINK_SIZE(cols, rows) ((uint64_t)(cols) << 16 | (uint64_t)(rows))

typedef enum {
    LINK_REFUSAL_INVALID = 1, /* an unknown user, a bad executable, a full disk */
    LINK_REFUSAL_NOT_FOUND,   /* the executable or the working directory */
    LINK_REFUSAL_DENIED,
    LINK_REFUSAL_BUSY, /* out of processes, memory or descriptors */
} LinkRefusal;

typedef enum {
    LINK_CAUSE_NONE,
    LINK_CAUSE_TIMEOUT,
    LINK_CAUSE_OUT_OF_MEMORY,
    LINK_CAUSE_KILLED, /* a LINK_SIGNAL ended it */
} LinkCause;

/* Decoded Bytes borrow from the input. `argv` and `env` are strings that each end in a NUL, and
 * `env` holds KEY=VALUE. An empty `user` or `cwd` asks for the default. */
typedef struct {
    LinkType type;
    uint64_t request;
    uint64_t process;
    uint64_t channel;
    uint64_t offset; /* counts the bytes of both streams together, in the order they were read */
    uint64_t time;   /* nanoseconds */
    uint64_t version;
    uint64_t number;
    uint64_t cause;
    uint64_t size; /* a terminal's, by LINK_SIZE */
    Bytes nonce;
    Bytes data;
    Bytes text;
    Bytes user;
    Bytes cwd;
    Bytes argv;
    Bytes env;
} LinkMessage;

/* Appends the message as one frame, or as several if it is long. */
void link_encode(Buffer *out, const LinkMessage *message);
/* What a host sends first: enough zeros to end any half frame, then LINK_HELLO. */
void link_encode_opening(Buffer *out, const uint8_t nonce[LINK_NONCE_SIZE]);
