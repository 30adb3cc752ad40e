/*
 * freeze THREAD
 *
 * Stops one thread of another process, as if it were stuck, and prints "frozen". The thread goes
 * on when this program is killed; this program ends when the thread does.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

int main(int argc, char **argv)
{
	pid_t thread = argc == 2 ? (pid_t)strtol(argv[1], NULL, 10) : 0;
	int status;

	if (thread <= 0)
		errx(64, "usage: freeze THREAD");
	if (ptrace(PTRACE_SEIZE, thread, NULL, NULL) < 0 ||
	    ptrace(PTRACE_INTERRUPT, thread, NULL, NULL) < 0 ||
	    waitpid(thread, &status, __WALL) < 0)
		err(1, "thread %d", thread);
	puts("frozen");
	fflush(stdout);
	/* Until we have collected it, its parent cannot learn that the process has ended. */
	while (WIFSTOPPED(status))
		if (waitpid(thread, &status, __WALL) < 0)
			err(1, "waitpid");
	return 0;
}
