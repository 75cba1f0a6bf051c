#include "api/space/space.h"

#include "api/admin/service_routes.h"
#include "api/ports/proxy.h"
#include "api/ports/routes.h"
#include "api/space/documents.h"
#include "api/space/file_watch.h"
#include "api/space/files.h"
#include "api/space/handlers.h"
#include "api/tenants.h"

#define SANDBOX "/sandboxes/{sandbox_id}"
#define CREDENTIAL "/credential-references/{credential_reference_id}"
#define TEMPLATE "/templates/{name}"
#define BUILD "/template-builds/{build_id}"
#define ROUTE(method, pattern, handler)                                                            \
    {                                                                                              \
        method, pattern, API_MANAGEMENT, API_FLAT, handler                                         \
    }

static const ApiRoute management[] = {
    ROUTE("POST", "/sandboxes", space_create),
    ROUTE("GET", "/sandboxes", space_list),
    ROUTE("GET", SANDBOX, space_get),
    ROUTE("PATCH", SANDBOX, space_update),
    ROUTE("DELETE", SANDBOX, space_delete),
    ROUTE("POST", SANDBOX ":pause", space_act),
    ROUTE("POST", SANDBOX ":resume", space_act),
    ROUTE("POST", SANDBOX ":suspend", space_act),
    ROUTE("POST", SANDBOX ":restore", space_act),
    ROUTE("POST", SANDBOX ":wake", space_act),
    ROUTE("POST", SANDBOX ":stop", space_act),
    ROUTE("POST", SANDBOX ":kill", space_act),
    ROUTE("POST", SANDBOX ":start", space_act),
    ROUTE("POST", SANDBOX ":enable_snapshots", space_act),
    ROUTE("POST", SANDBOX ":disable_snapshots", space_act),
    ROUTE("POST", SANDBOX ":checkpoint", space_checkpoint),
    ROUTE("POST", SANDBOX ":rollback", space_rollback),
    ROUTE("POST", SANDBOX ":fork", space_fork),
    ROUTE("POST", SANDBOX ":set_timeout", space_set_timeout),
    ROUTE("POST", SANDBOX ":run_code", space_run_code),
    ROUTE("POST", SANDBOX ":{action}", api_unknown_action),
    ROUTE("GET", "/operations/{operation_id}", space_get_operation),

    ROUTE("POST", SANDBOX "/commands", space_create_command),
    ROUTE("GET", SANDBOX "/commands", space_list_commands),
    ROUTE("GET", SANDBOX "/commands/{command_id}", space_get_command),
    ROUTE("GET", SANDBOX "/commands/{command_id}/output", space_command_output),
    ROUTE("GET", SANDBOX "/processes", space_list_processes),
    ROUTE("GET", SANDBOX "/processes/{process_id}", space_get_process),
    ROUTE("POST", SANDBOX "/processes/{process_id}:kill", space_kill_process),
    ROUTE("POST", SANDBOX "/processes/{process_id}:signal", space_signal_process),
    ROUTE("POST", SANDBOX "/processes/{process_id}:{action}", api_unknown_action),

    ROUTE("POST", SANDBOX "/process-sessions", space_create_process_session),
    ROUTE("POST", SANDBOX "/terminal-sessions", space_create_terminal_session),
    ROUTE("GET", SANDBOX "/sessions", space_list_sessions),
    ROUTE("GET", SANDBOX "/sessions/{session_id}", space_get_session),
    ROUTE("DELETE", SANDBOX "/sessions/{session_id}", space_revoke_session),

    ROUTE("POST", SANDBOX "/files:stat", space_stat_file),
    ROUTE("POST", SANDBOX "/files:list", space_list_files),
    ROUTE("POST", SANDBOX "/files:read", space_read_file),
    ROUTE("POST", SANDBOX "/files:write", space_write_file),
    ROUTE("POST", SANDBOX "/files:write_batch", space_write_files),
    ROUTE("POST", SANDBOX "/files:mkdir", space_make_directory),
    ROUTE("POST", SANDBOX "/files:remove", space_remove_file),
    ROUTE("POST", SANDBOX "/files:rename", space_rename_file),
    ROUTE("POST", SANDBOX "/files:changes_enable", space_enable_changes),
    ROUTE("POST", SANDBOX "/files:changes_disable", space_disable_changes),
    ROUTE("POST", SANDBOX "/files:modified", space_list_changes),
    ROUTE("POST", SANDBOX "/files:{action}", api_unknown_action),
    ROUTE("GET", SANDBOX "/files/content", space_download_file),
    ROUTE("PUT", SANDBOX "/files/content", space_upload_file),
    ROUTE("GET", SANDBOX "/files/archive", space_download_archive),
    ROUTE("PUT", SANDBOX "/files/archive", space_upload_archive),
    ROUTE("POST", SANDBOX "/file-watch-sessions", space_create_watch_session),

    ROUTE("GET", SANDBOX "/ports", space_list_ports),
    ROUTE("POST", SANDBOX "/ports/{port}/open", space_open_port),
    ROUTE("POST", SANDBOX "/ports/{port}/close", space_close_port),
    ROUTE("POST", SANDBOX "/port-sessions", space_create_port_session),
    ROUTE("POST", SANDBOX "/protocol-sessions", space_create_protocol_session),

    ROUTE("GET", SANDBOX "/snapshots", space_list_snapshots),
    ROUTE("GET", SANDBOX "/snapshots/{snapshot_id}", space_get_snapshot),
    ROUTE("DELETE", SANDBOX "/snapshots/{snapshot_id}", space_delete_snapshot),
    ROUTE("GET", "/snapshots", space_list_snapshots),
    ROUTE("GET", "/snapshots/{snapshot_id}", space_get_snapshot),
    ROUTE("DELETE", "/snapshots/{snapshot_id}", space_delete_snapshot),

    ROUTE("GET", SANDBOX "/network-policy", space_network_policy),
    ROUTE("GET", SANDBOX "/network-events", space_network_events),
    ROUTE("GET", "/egress-profiles", space_list_egress_profiles),
    ROUTE("POST", "/credential-references", space_create_credential),
    ROUTE("GET", "/credential-references", space_list_credentials),
    ROUTE("GET", CREDENTIAL, space_get_credential),
    ROUTE("PATCH", CREDENTIAL, space_update_credential),
    ROUTE("DELETE", CREDENTIAL, space_delete_credential),

    ROUTE("GET", SANDBOX "/stats", space_stats),
    ROUTE("GET", SANDBOX "/metrics-stream", space_metrics_stream),
    ROUTE("GET", SANDBOX "/lifecycle-events", space_lifecycle_events),
    ROUTE("GET", SANDBOX "/record", space_record),
    ROUTE("GET", "/operations/{operation_id}/events", space_operation_events),

    ROUTE("GET", "/templates", space_list_templates),
    ROUTE("POST", "/templates:prune", space_prune_templates),
    ROUTE("GET", TEMPLATE, space_get_template),
    ROUTE("DELETE", TEMPLATE, space_delete_template),
    ROUTE("PUT", TEMPLATE "/tags/{tag}", space_set_tag),
    ROUTE("DELETE", TEMPLATE "/tags/{tag}", space_delete_tag),
    ROUTE("PUT", TEMPLATE "/tags/{tag}/pool", space_set_pool),
    ROUTE("DELETE", TEMPLATE "/releases/{digest}", space_delete_release),
    ROUTE("POST", "/template-uploads", space_upload_for_build),
    ROUTE("POST", "/template-builds", space_start_build),
    ROUTE("GET", "/template-builds", space_list_builds),
    ROUTE("GET", BUILD, space_get_build),
    ROUTE("GET", BUILD "/log", space_build_log),
    ROUTE("POST", BUILD ":cancel", space_cancel_build),

    ROUTE("GET", "/runtimes", space_list_runtimes),
};

static const ApiRoute data_plane[] = {
    { "GET", "/sessions/{session_id}/events", API_ATTACH, API_NESTED, space_session_events },
    { "GET", "/sessions/{session_id}/attach", API_SESSION, API_NESTED, space_session_attach },
};

void space_add_routes(Api *api, Service *service)
{
    api_add_routes(api, "/v1", management, COUNT_OF(management), service);
    api_add_routes(api, "/api/v1", management, COUNT_OF(management), service);
    api_add_routes(api, "/v1", data_plane, COUNT_OF(data_plane), service);
    admin_add_quota_routes(api, service);
    admin_add_sandbox_routes(api, service);
    api_set_check(api, tenant_check, service);
    documents_add_routes(api);
    /* Under a guest's host name, even the path of a session's proxy is the guest's. */
    host_proxy_add(api, service);
    session_proxy_add(api, service);
}
