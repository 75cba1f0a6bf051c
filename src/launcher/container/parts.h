/* The parts of a container's start. All but `templates` run in its own process, which ends in an
 * exec or an exit, and so they close nothing that they need not. */
#pragma once

#include <sys/types.h>

#include "launcher/container/container.h"

/* A failed write ends all writing, which keeps the disk as it was at its last commit. */
#define CONTAINER_DISK_OPTIONS                                                                     \
    "discard,noinit_itable,no_prefetch_block_bitmaps,errors=remount-ro,data_err=abort"

/* templates.c: each image is mounted once, out of sight, so that containers share its cache. */

enum { TEMPLATES_KEPT = 16 };

typedef struct {
    dev_t device;
    ino_t inode;
    char *loop_path; /* NULL in a free place */
    int mount;
    int image;
} MountedTemplate;

typedef struct {
    MountedTemplate items[TEMPLATES_KEPT];
    size_t next;
} Templates;

/* The path of the image's loop device, valid until the next call; or NULL. */
const char *templates_device(Templates *templates, int image, Error **err);
void templates_forget_removed(Templates *templates);

/* mounts.c: each gives a mount that is attached nowhere, or -1. */

/* `options` are separated by commas, and `attributes` are MOUNT_ATTR_*. */
int mount_new(const char *type, const char *source, const char *options, uint64_t attributes,
              Error **err);
int mount_clone(int dir, const char *path, uint64_t attributes, Error **err);
/* A symbolic link at `path` is covered, not followed. A `mount` of -1 passes its failure on. */
bool mount_attach(int mount, int dir, const char *path, Error **err);

#define MOUNT_INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC)

/* users.c */

/* The host's id for the container's root, given its disk's loop device. */
bool users_pick_range(int loop, uid_t *first, Error **err);
/* The reverse. */
int users_loop_number(uid_t first);
/* Takes that id, and keeps the host's capabilities. */
bool users_become_owner(uid_t first, Error **err);
/* Makes the user namespace, and enters network, IPC and UTS namespaces that belong to it. `proc`
 * is the container's own. Gives the user namespace, or -1. */
int users_make_namespaces(int proc, uid_t first, Error **err);
/* Gives up the host's capabilities, and those inside that the agent does not need. */
bool users_enter(int namespace, Error **err);

/* root.c, kernel_trees.c: both work in the stage, as the working directory. */

typedef struct {
    const ContainerSpec *spec;
    const Cgroup *cgroup;
    const char *template_device;
    const char *disk_device;
    uid_t first_id;
    int user_namespace;
    int proc;
} RootPlan;

/* Builds the root and enters it. Gives the directory of the identity files, or -1. */
int root_build(const RootPlan *plan, Error **err);
/* Mounts /proc, /sys and /dev. `root` may hold anything that its user left there. */
bool kernel_trees_mount(const RootPlan *plan, int root, Error **err);
/* One that the container's root owns, sized as a share of its memory. */
int kernel_trees_tmpfs(const RootPlan *plan, unsigned mode, unsigned percent, Error **err);
