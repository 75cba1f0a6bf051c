#include <fcntl.h>

#include "base/file.h"
#include "catalog/firecracker_cache.h"
#include "cli/commands.h"
#include "cli/privilege.h"
#include "cli/terminal.h"

int command_runtime_install(const Settings *settings, Error **err)
{
    const char *path = settings->install.from;
    AUTO_BUFFER Buffer program = { 0 };
    FirecrackerBuild build;

    if (!text_equal(settings->operands.items[0], "fc") || !path) {
        error_fill(err, ERR_INVALID, "expected fc --from FILE");
        return EXIT_USAGE;
    }
    if (!privilege_gain(settings, "to own the cache", err) ||
        !file_read(AT_FDCWD, path, FIRECRACKER_BYTES_MAX, &program, err) ||
        !firecracker_cache_add(settings->cache_dir, buffer_bytes(&program), NULL, &build, err))
        return EXIT_FAILURE;
    say("Firecracker %d.%d.%d (sha256:%.12s) is installed in %s", build.version.major,
        build.version.minor, build.version.patch, build.digest.hex, settings->cache_dir);
    return EXIT_SUCCESS;
}
