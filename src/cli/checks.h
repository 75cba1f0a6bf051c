/* What `berth doctor` tries. */
#pragma once

#include "cli/state.h"

typedef enum {
    CHECK_ROOT,
    CHECK_QEMU,
    CHECK_MMDEBSTRAP,
    CHECK_MKFS_EROFS,
    CHECK_MKFS_EXT4,
    CHECK_MKFS_XFS,
    CHECK_SKOPEO,
    CHECK_UMOCI,
    CHECK_TEMPLATE,
    CHECK_NAMESPACES,
    CHECK_TAP,
    CHECK_CGROUP,
    CHECK_DISK_SPACE,
    CHECK_STATE_DIR,
    CHECK_LOOP,
    CHECK_REFLINK,
    CHECK_BOOT,
    CHECK_KVM,
    CHECK_FIRECRACKER,
    CHECK_CONTAINER,
    CHECK_COUNT,
} CheckId;

typedef struct {
    const Settings *settings;
    char *place; /* an existing directory on the state directory's file system */
    char *scratch_path;
    State scratch;
    bool reflinks_natively;
    QemuInstall qemu;
    char *finding; /* what the check that just passed has seen */
} Examination;

typedef struct {
    const char *name;
    unsigned needs; /* a bit for each earlier CheckId */
    bool (*attempt)(Examination *examination, Error **err);
    const char *repair;
} Check;

extern const Check checks[CHECK_COUNT];

void examination_begin(Examination *examination, const Settings *settings);
bool examination_make_scratch(Examination *examination, Error **err);
/* False for a check of something that the settings leave switched off. */
bool check_applies(const Examination *examination, CheckId id);
/* Whether Berth does without this check's subject here, so that its failure is only a warning. */
bool check_is_optional(const Examination *examination, CheckId id);
/* Removes the scratch directory with all that ran in it. */
bool examination_end(Examination *examination, Error **err);

/* check_guest.c */
bool check_namespaces(Examination *examination, Error **err);
bool check_boot(Examination *examination, Error **err);
bool check_kvm(Examination *examination, Error **err);
bool check_firecracker(Examination *examination, Error **err);
bool check_container(Examination *examination, Error **err);
