/* Firecracker's virtual hardware. Snapshots depend on what is chosen here. */
#include "link/guest_network.h"
#include "runtime/firecracker.h"
#include "runtime/firecracker_api.h"

/* With init_on_free a guest reports no free pages to a balloon that cannot poison them, as this one
 * cannot; nor does it report its CPUs' own lists, which would grow to an eighth of the memory.
 * 1.15 does not save the registers of asynchronous page faults. The keyboard controller is
 * only the way to reboot, which ends the VMM. */
#define KERNEL_ARGUMENTS                                                                           \
    GUEST_KERNEL_ARGUMENTS " reboot=k init_on_free=0 no-kvmapf i8042.nokbd i8042.noaux "           \
                           "swiotlb=noforce sysctl.vm.percpu_pagelist_high_fraction=256"

enum { GUEST_CID = 3, VMX_BIT = 5, SVM_BIT = 2 };

static json_t *hidden_feature(const char *leaf, int ecx_bit)
{
    char bitmap[] = "0bxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx";

    bitmap[sizeof bitmap - 2 - (size_t)ecx_bit] = '0';
    return json_pack("{ss ss si s[{ss ss}]}", "leaf", leaf, "subleaf", "0x0", "flags", 0,
                     "modifiers", "register", "ecx", "bitmap", bitmap);
}

static bool add_machine(int scratch, const Hardware *hardware, Error **err)
{
    return firecracker_run(scratch, "PUT /machine-config",
                           json_pack("{sI sI}", "vcpu_count", (json_int_t)hardware->vcpus,
                                     "mem_size_mib", (json_int_t)hardware->memory_mib),
                           err) &&
           /* Nested guests would open up much more of KVM, and snapshots leave them out. */
           firecracker_run(scratch, "PUT /cpu-config",
                           json_pack("{s[oo]}", "cpuid_modifiers", hidden_feature("0x1", VMX_BIT),
                                     hidden_feature("0x80000001", SVM_BIT)),
                           err) &&
           firecracker_run(scratch, "PUT /boot-source",
                           json_pack("{ss ss ss}", "kernel_image_path", FIRECRACKER_KERNEL,
                                     "initrd_path", FIRECRACKER_INITRAMFS, "boot_args",
                                     KERNEL_ARGUMENTS),
                           err);
}

/* By default Firecracker ignores a guest's flushes. */
static bool add_drive(int scratch, const char *id, const char *path, bool is_read_only, Error **err)
{
    AUTO_FREE char *request = xasprintf("PUT /drives/%s", id);
    return firecracker_run(scratch, request,
                           json_pack("{ss ss sb sb ss}", "drive_id", id, "path_on_host", path,
                                     "is_root_device", false, "is_read_only", is_read_only,
                                     "cache_type", is_read_only ? "Unsafe" : "Writeback"),
                           err);
}

static bool add_devices(int scratch, Error **err)
{
    return add_drive(scratch, "template", FIRECRACKER_TEMPLATE, true, err) &&
           add_drive(scratch, FIRECRACKER_DISK_ID, FIRECRACKER_DISK, false, err) &&
           firecracker_run(scratch, "PUT /network-interfaces/net",
                           json_pack("{ss ss ss}", "iface_id", "net", "host_dev_name", JAIL_TAP,
                                     "guest_mac", NETWORK_MAC),
                           err) &&
           firecracker_run(scratch, "PUT /vsock",
                           json_pack("{si ss}", "guest_cid", GUEST_CID, "uds_path",
                                     JAIL_SCRATCH "/" FIRECRACKER_LINK_SOCKET),
                           err) &&
           firecracker_run(scratch, "PUT /balloon",
                           json_pack("{si sb sb}", "amount_mib", 0, "deflate_on_oom", false,
                                     "free_page_reporting", true),
                           err);
}

bool firecracker_boot(int scratch, const Hardware *hardware, Error **err)
{
    return add_machine(scratch, hardware, err) && add_devices(scratch, err) &&
           firecracker_run(scratch, "PUT /actions",
                           json_pack("{ss}", "action_type", "InstanceStart"), err);
}
