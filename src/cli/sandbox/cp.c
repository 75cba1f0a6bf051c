#include <string.h>

#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/copy/copy.h"
#include "cli/interrupt.h"
#include "cli/sandbox/lookup.h"

/* The colon of SANDBOX:PATH, or NULL. A host's path with a colon is written ./a:b. */
static const char *guest_colon(const char *operand)
{
    const char *mark = operand + strcspn(operand, ":/");
    return *mark == ':' && mark != operand ? mark : NULL;
}

static bool check_operands(const char *from, const char *to, Error **err)
{
    if (!guest_colon(from) == !guest_colon(to))
        return error_set(err, ERR_INVALID,
                         "exactly one side must be SANDBOX:PATH; write a host's a:b as ./a:b");
    if (!*from || !*to)
        return error_set(err, ERR_INVALID, "the host's path is empty");
    if ((text_equal(from, "-") && isatty(STDIN_FILENO)) ||
        (text_equal(to, "-") && isatty(STDOUT_FILENO)))
        return error_set(err, ERR_INVALID, "- is a tar archive, which is not for a terminal");
    return true;
}

static bool download(const Copy *copy, Error **err)
{
    AUTO_HOST_TARGET HostTarget target = { .parent = -1 };

    if (text_equal(copy->host, "-"))
        return copy_out_as_tar(copy, err);
    return host_target_open(&target, copy->host, err) && copy_out(copy, &target, err);
}

static bool copy_files(Client *client, const Settings *settings, Error **err)
{
    char *const *words = settings->operands.items;
    bool is_upload = !guest_colon(words[0]);
    const char *remote = words[is_upload];
    const char *colon = guest_colon(remote);
    AUTO_FREE char *typed = xstrndup(remote, (size_t)(colon - remote));
    AUTO_FREE char *id = lookup_sandbox_id(client, typed, err);
    Copy copy = { client,
                  id,
                  settings->run.user,
                  .guest = colon[1] ? colon + 1 : ".",
                  .host = words[!is_upload],
                  .follows = settings->follow,
                  .quiet = settings->quiet };

    if (!id || !interrupt_watch(err))
        return false;
    bool copied = is_upload ? copy_in(&copy, err) : download(&copy, err);
    interrupt_pass_on();
    return copied || error_wrap(err, "copy %s to %s", words[0], words[1]);
}

int command_cp(const Settings *settings, Error **err)
{
    if (!check_operands(settings->operands.items[0], settings->operands.items[1], err))
        return EXIT_USAGE;
    return exit_status(connection_use(settings, copy_files, err));
}
