#include "cli/runtime_install.h"

#include <cpuid.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/log.h"
#include "catalog/release.h"
#include "cli/checks.h"
#include "cli/commands.h"
#include "cli/privilege.h"
#include "cli/terminal.h"

typedef struct {
    const char *file; /* NULL downloads `version` */
    Version version;
    Digest pin; /* empty for none */
} Order;

static bool read_order(const Settings *settings, Order *order, Error **err)
{
    const char *version = settings->install.version;
    const char *pin = settings->install.sha256;
    EngineKind kind;

    if (!runtime_parse(settings->operands.items[0], &kind, err))
        return false;
    if (kind == ENGINE_QEMU)
        return error_set(err, ERR_INVALID, "QEMU comes from the host's package qemu-system-x86");
    if (kind == ENGINE_CONTAINER)
        return error_set(
            err, ERR_INVALID,
            "container is built in; `berth serve --enable-runtime container` allows it");
    if (pin && text_after(pin, "sha256:"))
        pin = text_after(pin, "sha256:");
    if (pin && !release_parse_digest(pin, &order->pin))
        return error_set(err, ERR_INVALID, "--sha256: \"%s\" is not 64 hexadecimal digits", pin);
    order->file = settings->install.from;
    return firecracker_version_parse(version ? version : RELEASE_DEFAULT_VERSION, &order->version,
                                     err) ||
           error_wrap(err, "--version");
}

static bool read_local(const Order *order, Buffer *program, Error **err)
{
    if (!file_read(AT_FDCWD, order->file, FIRECRACKER_BYTES_MAX, program, err))
        return false;
    Digest actual = digest_of(buffer_bytes(program));
    return !*order->pin.hex || text_equal(actual.hex, order->pin.hex) ||
           error_set(err, ERR_PRECONDITION, "%s has the SHA-256 %s, and --sha256 is %s",
                     order->file, actual.hex, order->pin.hex);
}

static bool read_release(const Settings *settings, const Order *order, Buffer *program, Error **err)
{
    const char *url = settings->firecracker_url;
    const Version *version = &order->version;
    const Digest *pin = *order->pin.hex ? &order->pin : NULL;

    log_info("downloading Firecracker %d.%d.%d from %s", version->major, version->minor,
             version->patch, url);
    if (!pin && text_after(url, "http://"))
        log_warning("over plain HTTP the checksum shows damage, but not forgery; --sha256 pins it");
    return release_fetch(url, *version, pin, program, err);
}

static bool install(const Settings *settings, const Order *order, Error **err)
{
    bool checks_version = !order->file || settings->install.version;
    AUTO_BUFFER Buffer program = { 0 };
    FirecrackerBuild build;

    if (!(order->file ? read_local(order, &program, err)
                      : read_release(settings, order, &program, err)))
        return false;
    if (!firecracker_cache_add(settings->cache_dir, buffer_bytes(&program),
                               checks_version ? &order->version : NULL, &build, err))
        return error_wrap(err, "install %s", order->file ? order->file : "the release");
    say("Firecracker %d.%d.%d (sha256:%.12s) is installed in %s; a server takes it up when it "
        "starts",
        build.version.major, build.version.minor, build.version.patch, build.digest.hex,
        settings->cache_dir);
    return true;
}

int command_runtime_install(const Settings *settings, Error **err)
{
    Order order = { 0 };

    if (!read_order(settings, &order, err))
        return EXIT_USAGE;
    return exit_status(privilege_gain(settings, "to own the cache", err) &&
                       install(settings, &order, err));
}

/* Without these no stock kernel boots on KVM, which spares most hosts the trial. */
static bool may_have_kvm(void)
{
    enum { VMX = 1 << 5, SVM = 1 << 2 };
    unsigned basic[4] = { 0 };
    unsigned extended[4] = { 0 };

    __get_cpuid(1, &basic[0], &basic[1], &basic[2], &basic[3]);
    __get_cpuid(0x80000001, &extended[0], &extended[1], &extended[2], &extended[3]);
    return ((basic[2] & VMX) || (extended[2] & SVM)) && file_exists(AT_FDCWD, "/dev/kvm");
}

/* The doctor's trial, in the cache directory. Its verdict spares the next server one. */
static bool try_kvm(const Settings *given, Error **err)
{
    AUTO_FREE char *unused_state = xasprintf("%s/" SCRATCH_PREFIX, given->cache_dir);
    Settings settings = *given;
    Examination examination;

    settings.state_dir = unused_state;
    examination_begin(&examination, &settings);
    /* Without QEMU there is no trial, and only Firecracker could run a VM. */
    bool works = !qemu_install_find(&examination.qemu, NULL) ||
                 (examination_make_scratch(&examination, err) && check_kvm(&examination, err));
    examination_end(&examination, NULL);
    return works;
}

void firecracker_provide(const Settings *settings)
{
    AUTO_ERROR Error *failure = NULL;
    FirecrackerBuild build;
    AUTO_CLOSE int installed = firecracker_cache_open(settings->cache_dir, &build, NULL);
    Order order = { 0 };

    if (installed >= 0 || settings->skip_firecracker)
        return;
    if (!may_have_kvm()) {
        log_debug("Firecracker is not installed, since this host has no usable KVM");
        return;
    }
    if (!try_kvm(settings, &failure) ||
        !firecracker_version_parse(RELEASE_DEFAULT_VERSION, &order.version, &failure) ||
        !install(settings, &order, &failure))
        say("Firecracker is not installed, so QEMU runs the sandboxes: %s\nTo install it, run "
            "`" FIRECRACKER_INSTALL_COMMAND "`; --skip-firecracker stops these attempts.",
            failure->text);
}
