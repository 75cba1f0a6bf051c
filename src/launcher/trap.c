/* In nft's words:
 *
 *     type filter hook prerouting priority mangle; policy drop
 *     ip saddr != GUEST drop
 *     ip daddr GATEWAY udp dport 53 accept
 *     ip daddr GATEWAY tcp dport 53 accept
 *     ip protocol tcp tproxy to GATEWAY:1 accept
 *     ip protocol tcp reject with tcp reset          # nothing listens there
 *     reject with icmp admin-prohibited
 */
#include "launcher/trap.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>
/* After libc's, whose definitions they would repeat. */
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "launcher/netlink.h"
#include "link/guest_network.h"

#define TABLE "berth"
#define CHAIN "trap"

enum { MANGLE_PRIORITY = -150 };

typedef struct {
    struct nlmsghdr *message;
    struct nlattr *expressions;
    struct nlattr *element;
    struct nlattr *data;
} Rule;

static struct nlmsghdr *add_object(NetlinkBatch *batch, uint16_t type, uint16_t flags)
{
    struct nfgenmsg header = { .nfgen_family = NFPROTO_IPV4 };
    return netlink_add(batch, NFNL_SUBSYS_NFTABLES << 8 | type, NLM_F_CREATE | flags, &header,
                       sizeof header);
}

static void add_boundary(NetlinkBatch *batch, uint16_t type)
{
    struct nfgenmsg header = { .res_id = htons(NFNL_SUBSYS_NFTABLES) };
    netlink_add(batch, type, 0, &header, sizeof header);
}

static void put_number(struct nlmsghdr *message, uint16_t type, uint32_t value)
{
    mnl_attr_put_u32(message, type, htonl(value));
}

static void put_value(struct nlmsghdr *message, uint16_t type, const void *value, size_t len)
{
    struct nlattr *data = mnl_attr_nest_start(message, type);

    mnl_attr_put(message, NFTA_DATA_VALUE, len, value);
    mnl_attr_nest_end(message, data);
}

static void add_chain(NetlinkBatch *batch)
{
    mnl_attr_put_strz(add_object(batch, NFT_MSG_NEWTABLE, 0), NFTA_TABLE_NAME, TABLE);

    struct nlmsghdr *chain = add_object(batch, NFT_MSG_NEWCHAIN, 0);
    mnl_attr_put_strz(chain, NFTA_CHAIN_TABLE, TABLE);
    mnl_attr_put_strz(chain, NFTA_CHAIN_NAME, CHAIN);
    mnl_attr_put_strz(chain, NFTA_CHAIN_TYPE, "filter");
    put_number(chain, NFTA_CHAIN_POLICY, NF_DROP);

    struct nlattr *hook = mnl_attr_nest_start(chain, NFTA_CHAIN_HOOK);
    put_number(chain, NFTA_HOOK_HOOKNUM, NF_INET_PRE_ROUTING);
    put_number(chain, NFTA_HOOK_PRIORITY, (uint32_t)MANGLE_PRIORITY);
    mnl_attr_nest_end(chain, hook);
}

static Rule rule_begin(NetlinkBatch *batch)
{
    Rule rule = { .message = add_object(batch, NFT_MSG_NEWRULE, NLM_F_APPEND) };

    mnl_attr_put_strz(rule.message, NFTA_RULE_TABLE, TABLE);
    mnl_attr_put_strz(rule.message, NFTA_RULE_CHAIN, CHAIN);
    rule.expressions = mnl_attr_nest_start(rule.message, NFTA_RULE_EXPRESSIONS);
    return rule;
}

static void expression_begin(Rule *rule, const char *name)
{
    rule->element = mnl_attr_nest_start(rule->message, NFTA_LIST_ELEM);
    mnl_attr_put_strz(rule->message, NFTA_EXPR_NAME, name);
    rule->data = mnl_attr_nest_start(rule->message, NFTA_EXPR_DATA);
}

/* The rule is whole after each. */
static void expression_end(Rule *rule)
{
    mnl_attr_nest_end(rule->message, rule->data);
    mnl_attr_nest_end(rule->message, rule->element);
    mnl_attr_nest_end(rule->message, rule->expressions);
}

static void compare(Rule *rule, uint32_t header, uint32_t offset, uint32_t operation,
                    const void *value, uint32_t len)
{
    expression_begin(rule, "payload");
    put_number(rule->message, NFTA_PAYLOAD_DREG, NFT_REG_1);
    put_number(rule->message, NFTA_PAYLOAD_BASE, header);
    put_number(rule->message, NFTA_PAYLOAD_OFFSET, offset);
    put_number(rule->message, NFTA_PAYLOAD_LEN, len);
    expression_end(rule);

    expression_begin(rule, "cmp");
    put_number(rule->message, NFTA_CMP_SREG, NFT_REG_1);
    put_number(rule->message, NFTA_CMP_OP, operation);
    put_value(rule->message, NFTA_CMP_DATA, value, len);
    expression_end(rule);
}

static Rule rule_for_protocol(NetlinkBatch *batch, uint8_t protocol)
{
    Rule rule = rule_begin(batch);

    compare(&rule, NFT_PAYLOAD_NETWORK_HEADER, offsetof(struct iphdr, protocol), NFT_CMP_EQ,
            &protocol, sizeof protocol);
    return rule;
}

static void load(Rule *rule, uint32_t destination, const void *value, size_t len)
{
    expression_begin(rule, "immediate");
    put_number(rule->message, NFTA_IMMEDIATE_DREG, destination);
    put_value(rule->message, NFTA_IMMEDIATE_DATA, value, len);
    expression_end(rule);
}

static void decide(Rule *rule, uint32_t code)
{
    expression_begin(rule, "immediate");
    put_number(rule->message, NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT);
    struct nlattr *data = mnl_attr_nest_start(rule->message, NFTA_IMMEDIATE_DATA);
    struct nlattr *verdict = mnl_attr_nest_start(rule->message, NFTA_DATA_VERDICT);
    put_number(rule->message, NFTA_VERDICT_CODE, code);
    mnl_attr_nest_end(rule->message, verdict);
    mnl_attr_nest_end(rule->message, data);
    expression_end(rule);
}

static void reject(Rule rule, uint32_t type)
{
    expression_begin(&rule, "reject");
    put_number(rule.message, NFTA_REJECT_TYPE, type);
    mnl_attr_put_u8(rule.message, NFTA_REJECT_ICMP_CODE, ICMP_PKT_FILTERED);
    expression_end(&rule);
}

static void drop_other_sources(NetlinkBatch *batch)
{
    in_addr_t guest = inet_addr(NETWORK_ADDRESS);
    Rule rule = rule_begin(batch);

    compare(&rule, NFT_PAYLOAD_NETWORK_HEADER, offsetof(struct iphdr, saddr), NFT_CMP_NEQ, &guest,
            sizeof guest);
    decide(&rule, NF_DROP);
}

/* TCP has its ports where UDP has. */
static void accept_queries(NetlinkBatch *batch, uint8_t protocol)
{
    in_addr_t gateway = inet_addr(NETWORK_GATEWAY);
    in_port_t port = htons(NAME_SERVER_PORT);
    Rule rule = rule_for_protocol(batch, protocol);

    compare(&rule, NFT_PAYLOAD_NETWORK_HEADER, offsetof(struct iphdr, daddr), NFT_CMP_EQ, &gateway,
            sizeof gateway);
    compare(&rule, NFT_PAYLOAD_TRANSPORT_HEADER, offsetof(struct udphdr, dest), NFT_CMP_EQ, &port,
            sizeof port);
    decide(&rule, NF_ACCEPT);
}

static void catch_connections(NetlinkBatch *batch)
{
    in_addr_t gateway = inet_addr(NETWORK_GATEWAY);
    in_port_t port = htons(TRAP_PORT);
    Rule rule = rule_for_protocol(batch, IPPROTO_TCP);

    load(&rule, NFT_REG_1, &gateway, sizeof gateway);
    load(&rule, NFT_REG_2, &port, sizeof port);
    expression_begin(&rule, "tproxy");
    put_number(rule.message, NFTA_TPROXY_FAMILY, NFPROTO_IPV4);
    put_number(rule.message, NFTA_TPROXY_REG_ADDR, NFT_REG_1);
    put_number(rule.message, NFTA_TPROXY_REG_PORT, NFT_REG_2);
    expression_end(&rule);
    decide(&rule, NF_ACCEPT);
}

bool trap_install(Error **err)
{
    NetlinkBatch batch = { 0 };

    add_boundary(&batch, NFNL_MSG_BATCH_BEGIN);
    add_chain(&batch);
    drop_other_sources(&batch);
    accept_queries(&batch, IPPROTO_UDP);
    accept_queries(&batch, IPPROTO_TCP);
    catch_connections(&batch);
    reject(rule_for_protocol(&batch, IPPROTO_TCP), NFT_REJECT_TCP_RST);
    reject(rule_begin(&batch), NFT_REJECT_ICMP_UNREACH);
    add_boundary(&batch, NFNL_MSG_BATCH_END);
    return netlink_send(&batch, NETLINK_NETFILTER,
                        "filter the guest's packets, which takes nf_tables, nft_tproxy and "
                        "nft_reject_ipv4",
                        err);
}
