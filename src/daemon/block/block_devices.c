#include "daemon/block/block_devices.h"
void block_devices_update(struct daemon *daemon, struct file *file)
{
}
void block_devices_forget(struct daemon *daemon, struct file *file)
{
}
void block_devices_may_open(struct daemon *daemon, struct open_question *question)
{
	fs_answer_open(question, 0);
}
bool block_devices_are_settled(const struct daemon *daemon)
{
	return true;
}
void block_devices_stop(struct daemon *daemon)
{
}
void block_devices_free(struct daemon *daemon)
{
}
int block_devices_helper(int argc, char **argv)
{
	return -1;
}
void block_devices_drop_pages(struct daemon *daemon, struct file *file)
{
}
