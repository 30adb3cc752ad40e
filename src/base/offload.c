#include "base/offload.h"

#include <sys/resource.h>
#include <unistd.h>

static atomic_uint pending;

static void *run(void *argument)
{
	struct offload *job = argument;

	setpriority(PRIO_PROCESS, (id_t)gettid(), 5);
	job->work(job);
	loop_post(job->loop, &job->mail);
	return NULL;
}

static void finished(struct mail *mail)
{
	struct offload *job = container_of(mail, struct offload, mail);

	pthread_detach(job->thread);
	atomic_fetch_sub(&pending, 1);
	job->done(job);
}

int offload_start(struct loop *loop, struct offload *job, void (*work)(struct offload *),
		  void (*done)(struct offload *))
{
	job->work = work;
	job->done = done;
	job->loop = loop;
	mail_init(&job->mail, finished);

	int error = pthread_create(&job->thread, NULL, run, job);

	if (!error)
		atomic_fetch_add(&pending, 1);
	return -error;
}

unsigned offload_pending(void)
{
	return atomic_load(&pending);
}
