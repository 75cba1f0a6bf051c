#include "catalog/vmms.h"

#include <fcntl.h>

#include "base/file.h"
#include "template/digest.h"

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
    vmm->is_current = true;
    return true;
}

bool vmms_find(VmmList *list, Error **err)
{
    if (!find_qemu(&list->items[0], err))
        return error_wrap(err, "QEMU cannot be used (`berth doctor` tells the repair)");
    list->count = 1;
    list->absence[ENGINE_FIRECRACKER] = xstrdup("Firecracker is not installed");
    return true;
}
