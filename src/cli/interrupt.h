/* Signals that ask a client to clean up and go. They cut every wait short. */
#pragma once

#include <signal.h>

#include "base/error.h"

/* SIGTERM, SIGINT and, unless it is ignored as under nohup, SIGHUP. */
sigset_t stop_signals(void);
/* With `handler` for each of them. System calls are not restarted. */
void stop_signals_handle(void (*handler)(int number));

bool interrupt_watch(Error **err);
/* The signal that came first, or 0. */
int interrupt_signal(void);
/* Readable once a signal has come; -1 while nothing is watched. */
int interrupt_fd(void);
/* False, with the error, once a signal has come. */
bool interrupt_check(Error **err);
bool interrupt_sleep(int64_t duration, Error **err);
/* From now on signals cut nothing short, so that the cleaning up gets done. */
void interrupt_hold(void);
/* Dies of the signal that came, if any, since a shell ends a loop only then. */
void interrupt_pass_on(void);

/* Until the descriptor is readable. */
bool interrupt_await(int fd, Error **err);

/* The next SIGINT cuts nothing short: interrupt_check calls `handle` for it instead. */
void interrupt_divert(void (*handle)(void *context), void *context);
/* With `counts`, a SIGINT that was diverted is taken as a signal after all. */
void interrupt_end_diversion(bool counts);
