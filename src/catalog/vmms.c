#include "catalog/vmms.h"

#include <fcntl.h>

#include "base/file.h"
#include "catalog/firecracker_cache.h"

static bool find_qemu(Vmm *vmm, Error **err)
{
    Digest digest;

    if (!qemu_install_find(&vmm->qemu, err))
        return false;
    AUTO_CLOSE int program = file_open(AT_FDCWD, vmm->qemu.binary, O_RDONLY, err);
    if (program < 0 || !digest_of_file(program, &digest, err))
        return false;
    text_copy(vmm->digest, sizeof vmm->digest, digest.hex);
    vmm->kind = ENGINE_QEMU;
    vmm->major = vmm->qemu.major;
    vmm->minor = vmm->qemu.minor;
    vmm->patch = vmm->qemu.patch;
    vmm->is_current = true;
    return true;
}

static bool find_firecracker(Vmm *vmm, const char *cache_dir, Error **err)
{
    FirecrackerBuild build;
    AUTO_CLOSE int program = firecracker_cache_open(cache_dir, &build, err);
    AUTO_FREE char *cache = realpath(cache_dir, NULL);

    if (program < 0)
        return false;
    *vmm = (Vmm){ .kind = ENGINE_FIRECRACKER,
                  .major = build.version.major,
                  .minor = build.version.minor,
                  .patch = build.version.patch,
                  .is_current = true,
                  .firecracker = xasprintf("%s/firecracker/%s", cache, build.digest.hex) };
    text_copy(vmm->digest, sizeof vmm->digest, build.digest.hex);
    return true;
}

bool vmms_find(VmmList *list, const char *cache_dir, Error **err)
{
    if (!find_qemu(&list->items[0], err))
        return error_wrap(err, "QEMU cannot be used (`berth doctor` tells the repair)");
    list->count = 1;

    AUTO_ERROR Error *absence = NULL;
    if (find_firecracker(&list->items[1], cache_dir, &absence))
        list->count++;
    else
        list->absence[ENGINE_FIRECRACKER] = xstrdup(absence->text);
    return true;
}
