#include "daemon/discovery/discovery.h"
void discovery_configure(struct daemon *daemon)
{
}
void discovery_seed(struct daemon *daemon, const char *origin, const struct discovery_entry *entry)
{
}
void discovery_for_each(struct daemon *daemon, wanted_target_fn *visit, void *context)
{
}
bool discovery_is_settled(const struct daemon *daemon)
{
	return true;
}
void discovery_stop(struct daemon *daemon)
{
}
