/* Machines of one shape that are started and warmed, waiting for a create. One
 * is never used twice. */
#pragma once

#include "sandbox/shapes.h"

Pool *pool_new(Service *service, const Shape *shape, size_t size);
/* One that shrinks is not refilled until it is below the new size. */
void pool_resize(Pool *pool, size_t size);
size_t pool_count(Pool *pool);
const Shape *pool_shape(const Pool *pool);
/* From now on a thread keeps it filled, as far as memory allows. */
bool pool_start(Pool *pool, Error **err);
/* A thawed machine as shapes_clone gives it, or NULL if none of that shape is waiting. */
Machine *pool_take(Pool *pool, const Shape *shape);
/* Ends the waiting machines. True if there were any. */
bool pool_drain(Pool *pool);
/* Waits for the thread, and drains. */
void pool_stop(Pool *pool);
/* After pool_stop. */
void pool_free(Pool *pool);
