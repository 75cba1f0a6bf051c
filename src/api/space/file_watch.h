#pragma once

#include "api/space/session_socket.h"

Handler space_create_watch_session;
bool watch_events_follow(ApiCall *call, const SessionRecord *session, Attachment *attachment,
                         Error **err);
bool watch_socket_serve(SessionSocket *socket, Error **err);
