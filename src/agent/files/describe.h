/* What FILE_DESCRIBE adds to an entry, and the labels of a file. */
#pragma once

#include "link/files.h"

/* The entry then borrows from `room`, and from memory that the next call reuses. */
void describe_entry(FileEntry *entry, Buffer *room);
/* Replaces all of them. The cause of a failure is in errno. */
bool labels_set(int fd, Bytes labels);
