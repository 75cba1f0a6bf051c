/* What is made of JSON once jansson has read it. In the samples an apostrophe stands for a quote.
 */
#include "api/base64.h"
#include "api/e2b/inside.h"
#include "api/space/build_request.h"
#include "api/space/network_request.h"
#include "api/space/requests.h"
#include "api/space/session_socket.h"
#include "cli/mcp/protocol.h"
#include "gateway/policy.h"
#include "runtime/machine.h"
#include "sandbox/policy.h"
#include "target.h"
#include "template/manifest.h"

#define AN_ID "0190a1b2-c3d4-7e5f-8a6b-7c8d9e0f1a2b"

static const ServiceSettings settings = { .max_memory_mib = 4096 };

static Buffer with_quotes(Bytes input)
{
    Buffer text = { 0 };

    buffer_add(&text, input.data, input.len);
    for (size_t i = 0; i < text.len; i++)
        text.data[i] = text.data[i] == '\'' ? '"' : text.data[i];
    return text;
}

/* For the caller to free; or NULL. */
static json_t *body_of(Bytes input)
{
    AUTO_BUFFER Buffer text = with_quotes(input);
    ApiCall call = { 0 };
    Fields fields;

    return ACCEPTS(api_body_from(&call, buffer_bytes(&text), &fields, err)) ? call.body : NULL;
}

/* What was accepted can be stored, and comes back the same. */
static void check_record(const Member *table, size_t size, const void *record)
{
    AUTO_JSON json_t *stored = members_to_json(table, record);
    AUTO_FREE char *text = json_compact(stored);
    AUTO_JSON json_t *loaded = json_loads(text, JSON_ALLOW_NUL, NULL);
    AUTO_FREE void *copy = xcalloc(1, size);

    REQUIRE(loaded && members_from_json(table, loaded, copy, NULL));
    AUTO_JSON json_t *again = members_to_json(table, copy);
    REQUIRE(json_equal(stored, again));
    members_free(table, copy);
}

/* It is canonical, the gateway takes it, and it opens no way to the host's loopback. */
static void check_policy(json_t *policy)
{
    AUTO_JSON json_t *again = NULL;
    Target target = { .port = 80, .name = "a.example.com", .name_agrees = true };

    if (!json_is_object(policy))
        return;
    REQUIRE(read_network_policy(&(Fields){ .object = policy }, &again, NULL) &&
            json_equal(policy, again));

    json_t *layer = json_pack("{ss}", "source", "sandbox");
    json_object_update(layer, json_object_get(policy, "egress"));
    AUTO_JSON json_t *effective = json_pack("{s[o]}", "layers", layer);
    AUTO_EGRESS_POLICY EgressPolicy *compiled = egress_policy_new(effective, NULL);
    REQUIRE(compiled && address_parse("127.0.0.1", &target.address));
    REQUIRE(!egress_decide(compiled, &(Permits){ 0 }, &target).is_allowed);
}

static bool read_sandbox_requests(Bytes input)
{
    AUTO_JSON json_t *object = body_of(input);
    const Fields body = { .object = object };
    AUTO_SANDBOX_RECORD SandboxRecord sandbox = { 0 };
    OperationRecord operations[5] = { 0 };
    int64_t count = 0;

    if (!object)
        return false;
    const bool is_read[COUNT_OF(operations)] = {
        ACCEPTS(read_create(&body, &settings, &sandbox, &operations[0], err)),
        ACCEPTS(read_update(&body, &settings, &operations[1], err)),
        ACCEPTS(read_checkpoint(&body, &operations[2], err)),
        ACCEPTS(read_rollback(&body, &operations[3], err)),
        ACCEPTS(read_fork(&body, &operations[4], &count, err)),
    };
    if (is_read[0]) {
        REQUIRE(sandbox.asked_memory_mib >= 0 &&
                sandbox.asked_memory_mib <= settings.max_memory_mib);
        check_record(sandbox_members, sizeof sandbox, &sandbox);
        check_policy(sandbox.network_policy);
    }
    if (is_read[1])
        check_policy(operations[1].network_policy);
    for (size_t i = 0; i < COUNT_OF(operations); i++)
        operation_record_free(&operations[i]);
    return is_read[0] || is_read[3];
}

/* The link ends each word with a NUL, so none may hold one. */
static bool read_command_requests(Bytes input)
{
    AUTO_JSON json_t *object = body_of(input);
    const Fields body = { .object = object };
    AUTO_COMMAND_RECORD CommandRecord command = { 0 };
    AUTO_COMMAND_RECORD CommandRecord terminal = { 0 };
    const char *name;
    json_t *value;

    if (!object)
        return false;
    if (ACCEPTS(read_terminal(&body, &terminal, err)))
        REQUIRE(json_get_int(terminal.pty, "cols") <= UINT16_MAX);
    if (!ACCEPTS(read_command(&body, &command, err)))
        return false;
    REQUIRE(json_array_size(command.argv) > 0 && command.timeout >= 0);
    for (size_t i = 0; i < json_array_size(command.argv); i++)
        REQUIRE(json_whole_text(json_array_get(command.argv, i)));
    json_object_foreach (command.env, name, value)
        REQUIRE(*name && !strchr(name, '=') && json_whole_text(value));
    check_record(command_members, sizeof command, &command);
    return true;
}

static bool read_build_request(Bytes input)
{
    AUTO_JSON json_t *object = body_of(input);
    AUTO_JSON json_t *order = NULL;
    Id upload = { 0 };

    if (!object ||
        !ACCEPTS(order = read_build(&(Fields){ .object = object }, &settings, &upload, err)))
        return false;
    REQUIRE(id_is_set(upload) || json_object_get(order, "plan") || json_get_text(order, "image"));
    return true;
}

static bool read_operators_profiles(Bytes input)
{
    AUTO_JSON json_t *object = body_of(input);
    AUTO_JSON json_t *profiles = NULL;

    return object && ACCEPTS(profiles = read_profiles(&(Fields){ .object = object }, err));
}

STAND_IN(bool, credentials_lend, Service *service, Id org_id, const char *value, Id *out,
         Error **err)
{
    (void)service, (void)org_id, (void)value, (void)err;
    return id_parse(AN_ID, out);
}

STAND_IN(json_t *, e2b_find_template, const ApiCall *call, const char *text, Error **err)
{
    (void)call, (void)err;
    return json_pack("{ss s{ss}}", "reference", text, "config", "user", "user");
}

static bool read_e2b_requests(Bytes input)
{
    AUTO_JSON json_t *object = body_of(input);
    const Fields body = { .object = object };
    const ApiCall call = { 0 };
    AUTO_JSON json_t *policy = NULL;
    AUTO_JSON json_t *traffic = NULL;
    AUTO_JSON json_t *order = NULL;

    if (!object)
        return false;
    AUTO_JSON json_t *note = json_pack("{ss s[] s{}}", "name", "app", "tags", "sizes");
    if (ACCEPTS(policy = e2b_read_egress(&call, &body, &body, err)))
        check_policy(policy);
    if (ACCEPTS(traffic = e2b_read_traffic(&body, err)))
        REQUIRE(!strpbrk(json_get_text(traffic, "host_mask") ?: "", "\r\n /"));
    return ACCEPTS(order = e2b_read_order(&call, &body, note, err)) ||
           (policy && e2b_is_closed(policy));
}

/* Its short cut around jansson gives what jansson would have. */
static bool read_client_frame(Bytes input)
{
    AUTO_CLIENT_FRAME ClientFrame frame = { 0 };
    AUTO_BUFFER Buffer data = { 0 };

    if (!ACCEPTS(client_frame_parse(input, &frame, err)))
        return false;
    AUTO_JSON json_t *object = json_loadb((const char *)input.data, input.len, 0, NULL);
    REQUIRE(object);
    if (frame.type == FRAME_INPUT) {
        REQUIRE(base64_decode(bytes_of_text(json_get_text(object, "data_base64")), &data));
        REQUIRE(same_bytes(frame.data, buffer_bytes(&data)));
    }
    return true;
}

static bool read_mcp(Bytes input)
{
    AUTO_BUFFER Buffer line = with_quotes(input);
    AUTO_MESSAGE Message message = protocol_read(
        &(Offer){ "", true }, (Bytes){ (const uint8_t *)buffer_text(&line), line.len });
    AUTO_JSON json_t *arguments = NULL;

    if (message.kind == MESSAGE_CALL)
        return ACCEPTS(arguments = tool_check_arguments(message.tool, message.arguments, err));
    if (message.kind != MESSAGE_ANSWERED)
        return message.kind == MESSAGE_CANCEL;
    REQUIRE(!json_object_get(message.reply, "result") != !json_object_get(message.reply, "error"));
    return json_object_get(message.reply, "result") != NULL;
}

static json_t *stored_object_of(Bytes input)
{
    AUTO_BUFFER Buffer text = with_quotes(input);
    return json_loadb(buffer_text(&text), text.len, 0, NULL);
}

static bool read_image_config(Bytes input)
{
    AUTO_JSON json_t *object = stored_object_of(input);
    AUTO_JSON json_t *config = NULL;

    if (!object || !ACCEPTS(config = config_from_image(object, err)))
        return false;
    AUTO_JSON json_t *argv = config_command(config);
    REQUIRE(*json_get_text(config, "user") && *json_get_text(config, "workdir") == '/');
    for (size_t i = 0; i < json_array_size(argv); i++)
        REQUIRE(json_is_string(json_array_get(argv, i)));
    return true;
}

/* As in the records, and in the manifests of snapshots and machines. */
static bool read_members(Bytes input)
{
    AUTO_JSON json_t *object = stored_object_of(input);
    AUTO_COMMAND_RECORD CommandRecord command = { 0 };
    Hardware hardware = { 0 };

    if (!object)
        return false;
    if (ACCEPTS(members_from_json(hardware_members, object, &hardware, err)))
        REQUIRE(hardware.runtime < ENGINE_KIND_COUNT);
    members_free(hardware_members, &hardware);
    if (!ACCEPTS(members_from_json(command_members, object, &command, err)))
        return false;
    REQUIRE(!command.error || !ACCEPTS(error_from_json(command.error, err)));
    REQUIRE(command.state <= COMMAND_FAILED && !strchr(command.id.text, '/'));
    return true;
}

static const Bytes sandbox_samples[] = {
    SAMPLE("{'template':'seed:latest','runtime':'qemu','name':'a','env':{'A':'b'},"
           "'metadata':{'a':'b'},'resources':{'vcpu':1,'memory_mib':512,'disk_mib':100},"
           "'idle_timeout':'60s','idle_action':'suspend','count':2,'label':'a','memory':true}"),
    SAMPLE("{'snapshot':'a','network_policy':{'egress':{'default_action':'deny',"
           "'allow':[{'cidr':'127.0.0.0/8','ports':[80]},{'wildcard_domain':'*.example.com'}],"
           "'deny':[{'ip':'::1'}]},'tls_interception':'on',"
           "'network_credential_rules':[{'rule_id':'a',"
           "'destination':{'exact_host':'a.example.com','path_prefix':'/a'},"
           "'supported_http_methods':['GET'],'credential_header_bindings':[{'header_name':'A',"
           "'credential_reference_id':'" AN_ID "'}]}]}}"),
    SAMPLE("{'snapshot_name':'a','auto_restart':true,"
           "'network_policy':{'mode':'inherit_template_default'},"
           "'auto_lifecycle':{'mode':'set','policy':{'wake':{'on':['access']},"
           "'condition_sets':{'a':{'kind':'inactivity','activity_source':'access'},"
           "'b':{'kind':'guest_activity','max_guest_idle_extension':'1m'}},"
           "'stages':[{'condition_set':'a','at':'1m','action':'pause'},{'condition_set':'a',"
           "'at':'2m','action':'stop'}]}}}"),
    { 0 },
};

static const Bytes command_samples[] = {
    SAMPLE("{'command':['ls','-l'],'env':{'A':'b'},'cwd':'/a','user':'a','timeout':'1.5s',"
           "'stdin':true,'pty':{'cols':1,'rows':2},'size':{'cols':1,'rows':2}}"),
    { 0 },
};

static const Bytes build_samples[] = {
    SAMPLE("{'tags':['a:b'],'dockerfile':'FROM a','build_args':{'A':'b'},'pull':true,"
           "'start':{'command':['a'],'timeout':'1s'},'defaults':{'resources':{'vcpu':1}}}"),
    SAMPLE("{'tags':['a'],'image':'example.com/a',"
           "'registry_auth':{'example.com':{'username':'a','password':'b'}}}"),
    { 0 },
};

static const Bytes profiles_samples[] = {
    SAMPLE("{'pip':{'default':true,'allow':[{'domain':'a.example.com'}],'env':{'A':'b'},"
           "'setup':'true'}}"),
    { 0 },
};

static const Bytes e2b_samples[] = {
    SAMPLE("{'allowOut':['a.example.com'],'denyOut':['0.0.0.0/0'],"
           "'maskRequestHost':'a:${PORT}',"
           "'rules':{'a.example.com':[{'transform':{'headers':{'A':'b'}}}]}}"),
    SAMPLE("{'allowOut':['192.0.2.1'],'denyOut':['192.0.2.0/28'],'fromTemplate':'a',"
           "'startCmd':'a','readyCmd':'b'}"),
    SAMPLE("{'fromImage':'example.com/a','fromImageRegistry':{'type':'registry',"
           "'username':'a','password':'b'},'steps':[{'type':'COPY','args':['a/*','b'],"
           "'filesHash':'c'},{'type':'ENV','args':['A','$b']},{'type':'USER','args':['a']},"
           "{'type':'RUN','args':['a']}]}"),
    { 0 },
};

static const Bytes session_frame_samples[] = {
    SAMPLE("{\"type\":\"input\",\"seq\":1,\"data_base64\": \"YQ==\"}"),
    SAMPLE("{\"a\":{\"data_base64\":\"\"},\"type\":\"input\",\"seq\":1,\"data_base64\":\"YWJj\"}"),
    SAMPLE("{\"type\":\"resize\",\"cols\":1,\"rows\":2}"),
    SAMPLE("{\"type\":\"signal\",\"seq\":0,\"signal\":9}"),
    SAMPLE("{\"type\":\"attach\",\"token\":\"a\"}"),
    { 0 },
};

static const Bytes mcp_samples[] = {
    SAMPLE("{'jsonrpc':'2.0','id':1,'method':'initialize',"
           "'params':{'protocolVersion':'2025-11-25'}}"),
    SAMPLE("{'jsonrpc':'2.0','id':'a','method':'tools/call','params':{'name':'run_command',"
           "'arguments':{'sandbox_id':'sbx_" AN_ID
           "','command':'ls'},'_meta':{'progressToken':1}}}"),
    SAMPLE("{'jsonrpc':'2.0','method':'notifications/cancelled','params':{'requestId':1}}"),
    { 0 },
};

static const Bytes image_configuration_samples[] = {
    SAMPLE("{'User':'a','Env':['A=b'],'WorkingDir':'a/..','Entrypoint':[''],'Cmd':['a',1],"
           "'Labels':{'a':'b'},'Volumes':{'/a':{}},'Healthcheck':{'Test':['a'],'Interval':1,"
           "'Retries':2}}"),
    { 0 },
};

static const Bytes members_samples[] = {
    SAMPLE("{'id':'" AN_ID
           "','state':'closed','pid':1,'cwd':'/','runtime':'qemu','error':{'kind':'conflict',"
           "'message':'a','details':{'a':'b'}}}"),
    { 0 },
};

const Subject target_subjects[] = {
    { "sandbox", read_sandbox_requests, 1000, .samples = sandbox_samples },
    { "command", read_command_requests, 1000, .samples = command_samples },
    { "build", read_build_request, 500, .samples = build_samples },
    { "profiles", read_operators_profiles, 500, .samples = profiles_samples },
    { "E2B", read_e2b_requests, 500, .samples = e2b_samples },
    { "session frame", read_client_frame, 3000, .samples = session_frame_samples },
    { "MCP", read_mcp, 1000, .samples = mcp_samples },
    { "image configuration", read_image_config, 1000, .samples = image_configuration_samples },
    { "members", read_members, 1000, .samples = members_samples },
    { 0 },
};
