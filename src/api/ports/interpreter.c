/* Requests to the code interpreter of a sandbox. */
#include "api/base64.h"
#include "api/ports/proxy.h"
#include "api/ports/routes.h"

enum { DIGITS_PER_LINE = 32 << 10 };

bool interpreter_forward(ApiCall *call, ProxyTarget target, json_t *variables, Error **err)
{
    AUTO_FREE char *text = json_compact(variables);
    AUTO_BUFFER Buffer digits = { 0 };
    AUTO_BUFFER Buffer headers = { 0 };

    base64_encode(bytes_of_text(text), &digits);
    for (size_t at = 0; at < digits.len; at += DIGITS_PER_LINE)
        buffer_printf(&headers, "Berth-Environment: %.*s\r\n", DIGITS_PER_LINE,
                      buffer_text(&digits) + at);
    target.port.port = INTERPRETER_PORT;
    target.headers = buffer_text(&headers);
    if (proxy_forward(call, &target, err))
        return true;
    if (*err && text_equal(error_get_detail(*err, "reason"), "port_not_listening")) {
        error_fill(
            err, ERR_PRECONDITION,
            "no code interpreter runs in this sandbox; the template code-interpreter-v1 has one");
        error_add_detail(err, "reason", "no_code_interpreter");
    }
    return false;
}

bool space_run_code(ApiCall *call, Error **err)
{
    ProxyTarget target = { .port.org_id = call->caller.org_id, .path = "/execute", .prefix = "" };
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };

    if (!space_sandbox_id(call, &target.port.sandbox_id, err) ||
        !sandboxes_get(call->context, call->caller.org_id, target.port.sandbox_id, &view, err))
        return false;
    AUTO_JSON json_t *variables = sandboxes_environment(call->context, &view.record);
    return interpreter_forward(call, target, variables, err);
}
