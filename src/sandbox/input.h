/* Writing to a command's stdin or terminal. Pieces wait here, in order, until the guest has taken
 * them. Closing this leaves the stdin open, and drops what has not been taken. One thread. */
#pragma once

#include "sandbox/sessions.h"

typedef struct Input Input;

/* Past either, input_has_room is false. */
enum { INPUT_WAITING_MAX = 1 * MIB, INPUT_PIECES_MAX = 4096 };

/* For a command that runs and takes input. ERR_NOT_FOUND if its process has just gone. */
Input *input_open(Service *service, const CommandRecord *command, Error **err);
void input_close(Input **input);

/* How many bytes the process had been given before this was opened. */
uint64_t input_origin(const Input *input);

typedef struct {
    int64_t tag; /* the caller's */
    bool is_end;
} InputPiece;

bool input_has_room(const Input *input);
/* Needs room, though the data may be larger than it. False for data after the end. */
bool input_add(Input *input, InputPiece piece, Bytes data);
/* Sends on what it can, without waiting. Gives a descriptor that is readable when it should be
 * called again, or -1 with the failure. */
int input_pump(Input *input, Error **err);
/* The next piece that the guest has taken. */
bool input_next_taken(Input *input, InputPiece *out);

/* For a caller that keeps no Input: returns once the guest has taken the data and, with `is_end`,
 * closed the stdin. Callers for one process take turns. `is_abandoned` is asked while it waits. */
bool input_deliver(Service *service, const CommandRecord *command, Bytes data, bool is_end,
                   bool (*is_abandoned)(void *context), void *context, Error **err);
