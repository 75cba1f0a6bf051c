/* One command as this side knows it. Its frames are the same on an event stream and a WebSocket. */
#pragma once

#include "cli/process/process.h"

/* Stands in for this process's own streams. */
typedef struct {
    void (*see_frame)(const json_t *frame, void *context);
    void (*take_output)(int fd, Bytes data, void *context);
    void *context;
} Collector;

typedef struct {
    Client *client;
    const char *sandbox_id;
    ProcessMode mode;
    bool only_reads; /* another started it, so old output may be gone and its end is not ours */
    Transfer create; /* or the command's GET; either gives a fresh token each time */
    const Collector *collector; /* or NULL */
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

/* frames.c */
void follower_free(Follower *follower);
#define AUTO_FOLLOWER __attribute__((cleanup(follower_free)))
/* `event_id` may be NULL. */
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
