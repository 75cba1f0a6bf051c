#include "cli/backup/survey.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/file.h"
#include "cli/interrupt.h"
#include "cli/privilege.h"
#include "cli/state.h"
#include "launcher/jail_steps.h"
#include "sandbox/inventory.h"
#include "store/reader.h"

/* SQLite opens files by name. This one goes before it has any content. */
#define COPY_NAME ".records-copy"

enum { REPORTS_FD = 3, DATA_FD };

static bool report(const json_t *message, Error **err)
{
    AUTO_FREE char *text = json_compact(message);
    return fd_write_all(REPORTS_FD, text, strlen(text), err);
}

static bool read_records(pid_t parent, Error **err)
{
    AUTO_JSON json_t *done = json_object();

    umask(077);
    if (!privilege_drop(err))
        return false;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);

    DbCopy *copy = db_copy_open(DATA_FD, COPY_NAME, err);
    unlinkat(DATA_FD, COPY_NAME, 0);
    Db *reader = copy ? db_open_reader(DATA_FD, STATE_RECORDS, err) : NULL;
    Db *witness = reader ? db_open_reader(DATA_FD, STATE_RECORDS, err) : NULL;
    AUTO_JSON json_t *inventory = witness ? inventory_take(reader, witness, DATA_FD, err) : NULL;
    bool is_copied = inventory && report(inventory, err) && db_copy_fill(copy, reader, err);

    db_close(witness);
    db_close(reader);
    db_copy_close(copy);
    return is_copied && report(done, err);
}

static void answer(pid_t parent)
{
    AUTO_ERROR Error *failure = NULL;

    if (read_records(parent, &failure))
        return;
    AUTO_JSON json_t *complaint = json_pack("{so}", "error", json_text(failure->text));
    report(complaint, NULL);
}

static _Noreturn void become_child(pid_t parent, int reports, int data_dir)
{
    int kept[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, reports, data_dir };

    stop_signals_handle(SIG_DFL); /* the parent's handler writes to a descriptor that goes here */
    /* Standard output may be the archive. */
    kept[STDIN_FILENO] = kept[STDOUT_FILENO] = open("/dev/null", O_RDWR);
    if (!jail_arrange_fds(kept, COUNT_OF(kept), NULL))
        _exit(EXIT_FAILURE);
    answer(parent);
    _exit(EXIT_SUCCESS);
}

static json_t *next_report(Survey *survey, Error **err)
{
    AUTO_JSON json_t *message = json_loadf(survey->reports, JSON_DISABLE_EOF_CHECK, NULL);
    const char *complaint =
        message ? json_get_text(message, "error") : "the process that reads them has ended";

    if (!complaint)
        return TAKE(message);
    error_fill(err, ERR_INTERNAL, "read the records: %s", complaint);
    return NULL;
}

static bool start_child(Survey *survey, int data_dir, Error **err)
{
    pid_t parent = getpid();
    int ends[2];

    unlinkat(data_dir, COPY_NAME, 0);
    survey->records = file_open(data_dir, COPY_NAME, O_RDWR | O_CREAT | O_EXCL, err);
    if (survey->records < 0)
        return false;
    if (fchown(survey->records, SERVICE_ID, SERVICE_ID) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "prepare to read the records");
    AUTO_CLOSE int writer = ends[1];
    survey->reports = fdopen(ends[0], "r");
    survey->child = survey->reports ? fork() : -1;
    if (survey->child == 0)
        become_child(parent, writer, data_dir);
    return survey->child > 0 || error_errno(err, "start a process");
}

json_t *survey_begin(Survey *survey, int data_dir, Error **err)
{
    json_t *inventory = start_child(survey, data_dir, err) ? next_report(survey, err) : NULL;

    unlinkat(data_dir, COPY_NAME, 0);
    return inventory;
}

bool survey_finish(Survey *survey, Error **err)
{
    AUTO_JSON json_t *done = next_report(survey, err);
    return done != NULL;
}

void survey_free(Survey *survey)
{
    if (survey->child > 0) {
        kill(survey->child, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(survey->child, NULL, 0));
    }
    if (survey->reports)
        fclose(survey->reports);
    fd_close(&survey->records);
    *survey = SURVEY_NONE;
}
