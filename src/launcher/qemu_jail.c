#include "launcher/qemu_jail.h"

#include <sys/stat.h>

#include "link/guest_network.h"

enum { CONTROL_FD = JAIL_FIRST_FD, LINK_FD, TEMPLATE_FD, DISK_FD, TAP_FD };
enum { TRANSLATION_CACHE_MIB = 128, VMM_OVERHEAD_MIB = 192, IO_THREADS_MAX = 16 };

/* init_on_free makes freed pages zeros, which snapshots leave out. */
#define KERNEL_ARGUMENTS GUEST_KERNEL_ARGUMENTS " reboot=t init_on_free=1"

#define OPTION(plan, name, ...)                                                                    \
    do {                                                                                           \
        jail_plan_arg(plan, name);                                                                 \
        jail_plan_arg(plan, __VA_ARGS__);                                                          \
    } while (0)

bool qemu_jail_accepts(const VmSpec *spec, const FdList *fds)
{
    /* A directory would be a way out of the jail's root. */
    for (size_t i = 0; i < fds->count; i++) {
        struct stat status;
        if (fstat(fds->fds[i], &status) < 0 ||
            !(S_ISREG(status.st_mode) || S_ISSOCK(status.st_mode)))
            return false;
    }
    return fds->count == (spec->restores ? VM_FD_RESTORE_COUNT : VM_FD_BOOT_COUNT);
}

CgroupLimits qemu_jail_limits(const VmSpec *spec)
{
    int64_t page_tables_mib = spec->memory_mib / 64;
    return (CgroupLimits){
        .memory_bytes =
            (spec->memory_mib + page_tables_mib + TRANSLATION_CACHE_MIB + VMM_OVERHEAD_MIB) * MIB,
        .cpu_percent = vm_cpu_percent(spec->vcpus),
        .pids = spec->vcpus + IO_THREADS_MAX + 16,
    };
}

static void add_machine(JailPlan *plan, const VmSpec *spec)
{
    jail_plan_arg(plan, "-nodefaults");
    jail_plan_arg(plan, "-no-user-config");
    jail_plan_arg(plan, "-no-reboot");
    OPTION(plan, "-display", "none");
    OPTION(plan, "-L", "/firmware");
    /* Pages merged by the host would let one guest probe what another holds. */
    OPTION(plan, "-machine",
           "microvm,acpi=on,pit=off,pic=off,rtc=on,pcie=off,usb=off,memory-backend=ram,"
           "ioapic2=off,suppress-vmdesc=on,mem-merge=off");
    OPTION(plan, "-smp", "%u", spec->vcpus);
    OPTION(plan, "-m", "%uM", spec->memory_mib);
    OPTION(plan, "-object", "main-loop,id=loop,thread-pool-max=%d", IO_THREADS_MAX);
    if (spec->accelerator == ACCELERATOR_KVM) {
        OPTION(plan, "-accel", "kvm");
        OPTION(plan, "-cpu", "host,vmx=off,svm=off,pmu=off");
    } else {
        OPTION(plan, "-accel", "tcg,tb-size=%d", TRANSLATION_CACHE_MIB);
        /* Without an always-running APIC timer the guest keeps its periodic tick. */
        OPTION(plan, "-cpu", "Nehalem,-spec-ctrl,+arat");
    }
}

static void add_devices(JailPlan *plan)
{
    OPTION(plan, "-chardev", "socket,id=control,fd=%d,server=on,wait=off", CONTROL_FD);
    OPTION(plan, "-mon", "chardev=control,mode=control");
    OPTION(plan, "-chardev", "ringbuf,id=" QEMU_CONSOLE ",size=16384");
    OPTION(plan, "-serial", "chardev:" QEMU_CONSOLE);
    OPTION(plan, "-global", "virtio-mmio.force-legacy=false");

    OPTION(plan, "-add-fd", "fd=%d,set=1", TEMPLATE_FD);
    OPTION(plan, "-blockdev",
           "driver=file,node-name=template,filename=/dev/fdset/1,read-only=on,locking=off,"
           "drop-cache=off");
    OPTION(plan, "-device", "virtio-blk-device,drive=template,serial=template");
    OPTION(plan, "-add-fd", "fd=%d,set=2", DISK_FD);
    OPTION(plan, "-blockdev",
           "driver=file,node-name=" QEMU_DISK_NODE
           ",filename=/dev/fdset/2,locking=off,discard=unmap,drop-cache=off");
    /* A full host disk holds the guest, instead of failing its writes. */
    OPTION(plan, "-device",
           "virtio-blk-device,id=" QEMU_DISK_DEVICE ",drive=" QEMU_DISK_NODE
           ",serial=disk,werror=enospc");

    OPTION(plan, "-chardev", "socket,id=link,fd=%d,server=on,wait=off", LINK_FD);
    OPTION(plan, "-device", "virtio-serial-device,max_ports=2");
    OPTION(plan, "-device", "virtserialport,chardev=link,name=berth.link,nr=1");
    OPTION(plan, "-netdev", "tap,id=net,fd=%d", TAP_FD);
    OPTION(plan, "-device", "virtio-net-device,netdev=net,mac=" NETWORK_MAC ",guest_announce=off");
}

static void add_boot(JailPlan *plan, const VmSpec *spec, const FdList *fds)
{
    jail_plan_bind(plan, (JailBind){ .target = "/kernel", .fd = fds->fds[VM_FD_KERNEL] });
    jail_plan_bind(plan, (JailBind){ .target = "/initramfs", .fd = fds->fds[VM_FD_INITRAMFS] });
    OPTION(plan, "-object", "memory-backend-ram,id=ram,size=%uM", spec->memory_mib);
    OPTION(plan, "-kernel", "/kernel");
    OPTION(plan, "-initrd", "/initramfs");
    if (spec->accelerator == ACCELERATOR_KVM) {
        OPTION(plan, "-append", KERNEL_ARGUMENTS);
        return;
    }
    /* An emulated guest cannot measure its TSC on a busy host, and its CPU does not speculate. */
    OPTION(plan, "-append",
           KERNEL_ARGUMENTS " mitigations=off hardened_usercopy=off randomize_kstack_offset=off "
                            "tsc=reliable tsc_early_khz=%u",
           spec->tsc_khz);
}

static void add_restore(JailPlan *plan, const VmSpec *spec, const FdList *fds)
{
    jail_plan_bind(plan, (JailBind){ .target = "/memory", .fd = fds->fds[VM_FD_MEMORY] });
    OPTION(plan, "-object",
           "memory-backend-file,id=ram,size=%uM,mem-path=/memory,share=off,readonly=on,rom=off",
           spec->memory_mib);
    OPTION(plan, "-global", "migration.send-configuration=off");
    OPTION(plan, "-global", "migration.x-events=on");
    OPTION(plan, "-incoming", "defer");
    /* Huge pages would round the translated code of every idle clone up by megabytes. */
    plan->small_pages = true;
}

void qemu_jail_plan(JailPlan *plan, const QemuInstall *qemu, const VmSpec *spec, const FdList *fds)
{
    plan->has_kvm = spec->accelerator == ACCELERATOR_KVM;
    plan->log = fds->fds[VM_FD_LOG];
    plan->fds = (FdList){ { fds->fds[VM_FD_CONTROL], fds->fds[VM_FD_LINK], fds->fds[VM_FD_TEMPLATE],
                            fds->fds[VM_FD_DISK] },
                          TAP_FD - JAIL_FIRST_FD };

    for (char *const *dir = qemu->library_dirs; *dir; dir++)
        jail_plan_bind(plan, (JailBind){ *dir, *dir, .executable = true });
    jail_plan_bind(plan, (JailBind){ DYNAMIC_LOADER, DYNAMIC_LOADER, .executable = true });
    jail_plan_bind(plan, (JailBind){ qemu->binary, qemu->program, .executable = true });
    if (qemu->module)
        jail_plan_bind(plan, (JailBind){ QEMU_MODULE, qemu->module, .executable = true });
    jail_plan_bind(plan, (JailBind){ "/firmware/bios-microvm.bin", .source = qemu->bios });
    jail_plan_bind(plan, (JailBind){ "/firmware/pvh.bin", .source = qemu->pvh_rom });

    jail_plan_arg(plan, "%s", qemu->binary);
    jail_plan_arg(plan, "-S");
    add_machine(plan, spec);
    add_devices(plan);
    if (spec->restores)
        add_restore(plan, spec, fds);
    else
        add_boot(plan, spec, fds);
}
