/* nvmf-test-target: options, start and stop. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sysexits.h>
#include <unistd.h>

#include "command.h"

struct target target = {
	.subsystems = {&target.subsystems, &target.subsystems},
	.namespaces = {&target.namespaces, &target.namespaces},
};

static const char usage[] =
	"Usage: nvmf-test-target [--listen ADDRESS:PORT]... [--control SOCKET] [--KEY VALUE]...\n"
	"                        (--nqn NQN (--ram SIZE | --file PATH)...)...\n"
	"       nvmf-test-target --ask SOCKET WORD...\n"
	"An NVMe/TCP target for tests. tests/target/README.md has the keys and requests.\n";

struct option_pair {
	char name[32];
	const char *value;
};

static const char *control_path;

static void *checked(void *memory)
{
	if (!memory) {
		log_error("out of memory");
		abort();
	}
	return memory;
}

void *allocate(size_t size)
{
	return checked(calloc(1, size));
}

void *reallocate(void *memory, size_t size)
{
	return checked(realloc(memory, size));
}

static _Noreturn void refuse(const struct option_pair *option, const char *cause, int status)
{
	log_error("--%s %s: %s", option->name, option->value, cause);
	exit(status);
}

/* Returns whether the option is a setting or a namespace key. */
static bool apply_key(const struct option_pair *option)
{
	char word[PATH_MAX];
	struct words words = {.count = 1, .word = {word}};

	text_format(word, sizeof(word), "%s=%s", option->name, option->value);
	settings_parse(&target.settings, &words);
	format_parse(&target.format, &words);
	if (words.error[0])
		refuse(option, words.error, EX_USAGE);
	return !words_left(&words);
}

static void add_disk(const struct option_pair *option)
{
	char text[PATH_MAX];
	struct words words;
	uint32_t nsid = 1;

	if (list_empty(&target.subsystems))
		refuse(option, "--nqn must come first", EX_USAGE);

	struct subsystem *subsystem = container_of(target.subsystems.prev, struct subsystem, link);

	while (disk_find(subsystem, nsid))
		nsid++;
	text_format(text, sizeof(text), "%s=%s", option->name, option->value);
	words_split(&words, text, ",");
	disk_add(subsystem, nsid, &words);
	if (words.error[0])
		refuse(option, words.error, EX_USAGE);
}

static void add_port(const struct option_pair *option)
{
	int error = port_add(option->value);

	if (error == -EINVAL)
		refuse(option, "not a numeric ADDRESS:PORT", EX_USAGE);
	if (error)
		refuse(option, strerror(-error), EXIT_FAILURE);
}

static void apply_option(const struct option_pair *option)
{
	if (!strcmp(option->name, "listen")) {
		add_port(option);
	} else if (!strcmp(option->name, "nqn")) {
		if (!subsystem_add(option->value))
			refuse(option, "the NQN is empty, in use or too long", EX_USAGE);
	} else if (!strcmp(option->name, "ram") || !strcmp(option->name, "file")) {
		add_disk(option);
	} else if (!strcmp(option->name, "control")) {
		control_path = option->value;
	} else if (!apply_key(option)) {
		refuse(option, "no such option", EX_USAGE);
	}
}

static void parse_options(int argc, char **argv)
{
	struct option_pair *options = allocate(argc * sizeof(*options));
	int count = 0;

	for (int i = 1; i < argc; i++, count++) {
		const char *word = argv[i], *equals = strchr(word, '=');

		if (strncmp(word, "--", 2) != 0 || (!equals && i + 1 == argc)) {
			log_error("%s: expected --OPTION VALUE; see --help", word);
			exit(EX_USAGE);
		}
		text_format(options[count].name, sizeof(options[count].name), "%.*s",
			    (int)strcspn(word + 2, "="), word + 2);
		options[count].value = equals ? equals + 1 : argv[++i];
	}
	/* Backwards first, so that the first value of a key holds from the start. */
	for (int i = count - 1; i >= 0; i--)
		apply_key(&options[i]);
	for (int i = 0; i < count; i++)
		apply_option(&options[i]);
	free(options);
	if (!target.port_count)
		add_port(&(struct option_pair){"listen", "127.0.0.1:4420"});
}

static void signal_ready(struct watch *watch, uint32_t events)
{
	loop_stop(&target.loop);
}

static int prepare_process(void)
{
	static struct watch signals;
	struct rlimit files;
	sigset_t set;

	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&set);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGINT);
	sigprocmask(SIG_BLOCK, &set, NULL);

	int fd = signalfd(-1, &set, SFD_CLOEXEC);
	int error = fd < 0 ? -errno : loop_init(&target.loop);

	if (!error)
		error = loop_watch(&target.loop, &signals, fd, EPOLLIN, signal_ready);
	return error ? error : commands_init();
}

int main(int argc, char **argv)
{
	if (argc > 2 && !strcmp(argv[1], "--ask"))
		return control_ask(argv[2], argc - 3, argv + 3);
	if (argc == 1 || !strcmp(argv[1], "--help")) {
		fputs(usage, argc == 1 ? stderr : stdout);
		return argc == 1 ? EX_USAGE : EXIT_SUCCESS;
	}

	int error = prepare_process();

	if (error) {
		log_error("cannot start: %s", strerror(-error));
		return EXIT_FAILURE;
	}
	text_copy(target.discovery.nqn, sizeof(target.discovery.nqn), DISCOVERY_NQN);
	list_init(&target.discovery.controllers);
	settings_init();
	parse_options(argc, argv);
	error = control_path ? control_listen(control_path) : 0;
	if (error) {
		log_error("--control %s: %s", control_path, strerror(-error));
		return EXIT_FAILURE;
	}
	for (const struct port *port = target.ports; port < target.ports + target.port_count;
	     port++)
		printf(port->address.ss_family == AF_INET6 ? "listening [%s]:%s\n"
							   : "listening %s:%s\n",
		       port->host, port->service);
	fflush(stdout);
	target.loop.spin.length = target.settings.poll_us * USEC;
	loop_run(&target.loop);
	if (control_path)
		unlink(control_path);
	return EXIT_SUCCESS;
}
