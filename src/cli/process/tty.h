/* This process's terminal, while a guest's program has it. */
#pragma once

#include "base/json.h"

/* {cols, rows}; 80 by 24 where there is no terminal. */
json_t *tty_size(void);
/* A descriptor that is readable once the size may have changed. -1 on failure. */
int tty_watch_size(Error **err);
/* Whether standard input can be read without this job being stopped for it. */
bool tty_may_read(void);

/* Makes standard input raw. It is restored too if a signal stops or kills the process. */
bool tty_make_raw(Error **err);
/* With `tidy`, it also undoes what a program that was cut off may have done to the screen. */
void tty_restore(bool tidy);
