#include "daemon/control/control.h"
int control_start(struct daemon *daemon)
{
	return 0;
}
void control_review(struct daemon *daemon)
{
}
void control_stop(struct daemon *daemon)
{
}
