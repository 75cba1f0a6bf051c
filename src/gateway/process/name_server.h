/* The guest's name server. It has IPv4 addresses for allowed names, and no other records. */
#pragma once

#include "gateway/process/tenant.h"

/* Appends the reply, if there is one. False if the sandbox is past a limit. */
bool name_server_answer(Tenant *tenant, Bytes message, Buffer *reply);
/* Answers the queries of one TCP connection. */
void name_server_converse(Tenant *tenant, int fd);
