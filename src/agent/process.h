/* The commands that the host has started, each from LINK_START to LINK_RELEASE. */
#pragma once

#include <sys/types.h>

#include "agent/streams.h"

typedef struct Process Process;

/* The soft limit on the output that all processes hold together. */
void processes_set_budget(size_t bytes);
/* Call before each wait: moves each process on, and keeps its deadlines. */
void processes_tend(void);
void processes_note_exit(pid_t pid, int status);
/* Timeouts do not count the time for which the processes are held. */
void processes_note_hold(bool held);
void processes_unfollow(void);
/* The next thing to tell the host, taking the followed processes in turn. It borrows from them. */
bool processes_next_event(LinkMessage *out);
/* Whether one is between LINK_START and its execve. */
bool processes_starting(void);

Process *process_find(uint64_t id);
/* Given an `obstacle`, the process is refused with that text. NULL if the table is full. */
Process *process_start(const LinkMessage *start, const char *obstacle);
void process_follow(Process *process, uint64_t offset);
void process_acknowledge(Process *process, uint64_t offset);
/* 0 or an errno. A request that was carried out before succeeds and does nothing. */
int process_signal(Process *process, uint64_t request, uint64_t number);
Streams *process_streams(Process *process);
void process_release(Process *process);
