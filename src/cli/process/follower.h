/* One command as this side knows it. Its frames are the same on an event stream and a WebSocket. */
#pragma once

#include "cli/process/process.h"

typedef struct {
    Client *client;
    const char *sandbox_id;
    ProcessMode mode;
    bool only_reads; /* another started it, so old output may be gone and its end is not ours */
    Transfer create; /* or the command's GET; either gives a fresh token each time */
    char *id;
    char *last_event_id;
    int64_t last_seq;
    int64_t failing_since;
    bool started;
    bool left; /* on purpose, while it runs on */
    bool exited;
    bool reader_gone;
    int status;
} Follower;

/* frames.c. `event_id` may be NULL. */
bool follower_take_frame(Follower *follower, const json_t *frame, const char *event_id,
                         Error **err);
bool follower_write(Follower *follower, int fd, Bytes data, Error **err);
/* Sends `create`, and notes the command's id. The token is for the caller to free. */
char *follower_new_token(Follower *follower, Error **err);
/* One attempt. A command that has ended meanwhile is fine. */
void follower_signal(Follower *follower, int number);

/* Each returns once the command has exited or was left. */
bool follow_events(Follower *follower, Error **err);
bool follow_socket(Follower *follower, Error **err);
