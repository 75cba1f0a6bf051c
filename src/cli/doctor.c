#include <string.h>

#include "base/utf8.h"
#include "cli/checks.h"
#include "cli/commands.h"
#include "cli/egress/containment.h"
#include "cli/interrupt.h"
#include "cli/privilege.h"
#include "cli/terminal.h"

enum { STATUS_COLUMN = 9, NAME_COLUMN = 12 };

typedef struct {
    Examination examination;
    /* The failed check that keeps each one from passing, or NULL. */
    const Check *obstacles[CHECK_COUNT];
    bool failed;
} Doctor;

static json_t *result(const Check *check, const char *status, const char *detail,
                      const char *repair)
{
    return json_pack("{ss ss so so}", "name", check->name, "status", status, "detail",
                     json_text(detail), "repair", json_text(repair));
}

static json_t *examine(Doctor *doctor, CheckId id)
{
    const Check *check = &checks[id];
    AUTO_ERROR Error *failure = NULL;

    for (CheckId earlier = 0; earlier < id; earlier++) {
        if (!(check->needs >> earlier & 1) || !doctor->obstacles[earlier])
            continue;
        doctor->obstacles[id] = doctor->obstacles[earlier];
        AUTO_FREE char *reason = xasprintf("needs %s", doctor->obstacles[id]->name);
        return result(check, "skipped", reason, NULL);
    }

    bool passed = check->attempt(&doctor->examination, &failure);
    AUTO_FREE char *finding = TAKE(doctor->examination.finding);
    if (passed)
        return result(check, "ok", finding, NULL);
    if (check_is_optional(&doctor->examination, id))
        return result(check, "warning", failure->text, check->repair);
    doctor->obstacles[id] = check;
    doctor->failed = true;
    return result(check, "failed", failure->text, check->repair);
}

static bool print_result(const json_t *outcome, Error **err)
{
    const char *repair = json_get_text(outcome, "repair");
    AUTO_FREE char *detail = xstrdup(json_get_text(outcome, "detail"));
    AUTO_BUFFER Buffer text = { 0 };

    buffer_printf(&text, "%-*s%-*s", STATUS_COLUMN, json_get_text(outcome, "status"),
                  detail ? NAME_COLUMN : 0, json_get_text(outcome, "name"));
    for (char *rest = detail, *line; (line = strsep(&rest, "\n"));) {
        if (line != detail)
            buffer_printf(&text, "\n%*s", STATUS_COLUMN + NAME_COLUMN, "");
        utf8_add_printable(&text, bytes_of_text(line));
    }
    if (repair)
        buffer_printf(&text, "\n%*sRepair: %s", STATUS_COLUMN + NAME_COLUMN, "", repair);
    buffer_add_text(&text, "\n");
    return print_text(buffer_text(&text), err);
}

static bool examine_all(Doctor *doctor, bool as_json, Error **err)
{
    AUTO_JSON json_t *results = json_array();

    for (CheckId id = 0; id < CHECK_COUNT; id++) {
        if (!check_applies(&doctor->examination, id))
            continue;
        json_t *outcome = examine(doctor, id);
        json_array_append_new(results, outcome);
        if (!interrupt_check(err) || (!as_json && !print_result(outcome, err)))
            return false;
    }
    AUTO_JSON json_t *report = json_pack("{sb sO}", "ok", !doctor->failed, "checks", results);
    return !as_json || print_json(report, err);
}

int command_doctor(const Settings *settings, Error **err)
{
    Doctor doctor = { 0 };

    if (settings->containment)
        return containment_check(settings, err);
    /* Where this fails, the first check says so. */
    privilege_gain(settings, "to try namespaces, cgroups and devices", NULL);
    if (!interrupt_watch(err))
        return EXIT_FAILURE;
    examination_begin(&doctor.examination, settings);
    bool complete = examine_all(&doctor, settings->json, err);
    if (!examination_end(&doctor.examination, err))
        return EXIT_FAILURE;
    interrupt_pass_on();
    return exit_status(complete && !doctor.failed);
}
