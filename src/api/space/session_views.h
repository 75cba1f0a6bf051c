/* Sessions in the shapes of the wire. Each gives a new reference. */
#pragma once

#include "sandbox/sessions.h"

/* What comes before the UUID in the id of each kind. */
extern const char *const session_prefixes[SESSION_KIND_COUNT];
/* By its prefix; SESSION_KIND_COUNT if it has none of them. */
SessionKind session_kind_of(const char *id);

json_t *session_id_view(const SessionRecord *session);
/* With no token, null. */
json_t *attach_view(const SessionRecord *session, const Token *token);
/* The reply of every route that creates a session. With no token, `attach` is null. */
json_t *session_view(const SessionRecord *session, const Token *token);
/* The fields of an `attached` frame. */
json_t *attached_view(const SessionRecord *session);
